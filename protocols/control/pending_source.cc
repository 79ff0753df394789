#include "protocols/control/pending_source.h"

#include <utility>
#include <vector>

#include "protocols/control/peer.h"

namespace weft::control {

PendingSource::PendingSource(std::shared_ptr<Peer> peer) : peer_(std::move(peer)) {
  peer_->pending_sources.Add(*this);
}

PendingSource::~PendingSource() { peer_->pending_sources.Remove(*this); }

void PendingSource::MarkActive() { peer_->pending_sources.MarkActive(*this); }

void PendingSource::RecordBacklog(telemetry::WaitReason reason,
                                  const telemetry::Backlog& backlog) const {
  if (peer_->stats != nullptr) peer_->stats->backlogs[reason] += backlog;
}

void PendingSource::RecordBacklog(telemetry::WaitReason reason, Instant& since, Instant now) const {
  if (since == Instant()) since = now;
  RecordBacklog(reason, {1, now - since});
}

PendingOps PendingSources::CollectPending(Instant now) {
  PendingOps sum{.posted = idle_posted_, .arrived = idle_arrived_};
  for (uint32_t index = 0; index < active_count_;) {
    PendingSource& source = *all_[index];
    PendingOps own;
    source.CollectPending(own, now);
    sum += own;
    if (own.any() || own.needs_next_round || !source.TryMarkIdle()) {
      ++index;
      continue;
    }
    idle_posted_ += source.idle_posted_ = own.posted;
    idle_arrived_ += source.idle_arrived_ = own.arrived;
    Swap(index, --active_count_);
  }
  return sum;
}

void PendingSources::MarkAllActive() {
  active_count_ = static_cast<uint32_t>(all_.size());
  idle_posted_ = idle_arrived_ = 0;
}

void PendingSources::Add(PendingSource& source) {
  source.index_ = static_cast<uint32_t>(all_.size());
  all_.push_back(&source);
  MarkActive(source);
}

void PendingSources::Remove(PendingSource& source) {
  MarkActive(source);
  Swap(source.index_, --active_count_);
  Swap(source.index_, static_cast<uint32_t>(all_.size() - 1));
  all_.pop_back();
}

void PendingSources::MarkActive(PendingSource& source) {
  if (source.index_ < active_count_) return;
  idle_posted_ -= source.idle_posted_;
  idle_arrived_ -= source.idle_arrived_;
  Swap(source.index_, active_count_++);
}

void PendingSources::Swap(uint32_t one, uint32_t other) {
  std::swap(all_[one], all_[other]);
  all_[one]->index_ = one;
  all_[other]->index_ = other;
}

}  // namespace weft::control
