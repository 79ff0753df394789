#include "protocols/control/pending_source.h"

#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "protocols/control/peer.h"

namespace weft::control {

std::string PendingOps::Describe() const {
  std::vector<std::string> parts;
  for (const auto& [count, noun] : {std::pair(connects, "connect"),
                                    {accepts, "accept"},
                                    {sends, "send"},
                                    {receives, "receive"},
                                    {aborts, "abort"},
                                    {deliveries, "delivery ack"}}) {
    if (count != 0) parts.push_back(absl::StrCat(count, " ", noun, count == 1 ? "" : "s"));
  }
  if (parts.empty()) return keepalive ? "its messages" : "nothing";
  return absl::StrJoin(parts, " and ");
}

PendingOps& PendingOps::operator+=(const PendingOps& other) {
  connects += other.connects;
  accepts += other.accepts;
  sends += other.sends;
  receives += other.receives;
  aborts += other.aborts;
  deliveries += other.deliveries;
  posted += other.posted;
  arrived += other.arrived;
  keepalive |= other.keepalive;
  exposed |= other.exposed;
  needs_next_round |= other.needs_next_round;
  return *this;
}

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

PendingOps Peer::CollectPending(Instant now) {
  if (stats != nullptr) stats->backlogs = {};
  PendingOps pending = pending_sources.CollectPending(now);
  if (delivery_ack.required) pending.deliveries = delivery_ack.requested - delivery_ack.acked;
  return pending;
}

}  // namespace weft::control
