#include "protocols/link/waiter.h"

#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "protocols/link/peer.h"

namespace weft::link {

std::string Wait::Describe() const {
  std::vector<std::string> parts;
  for (const auto& [count, noun] : {std::pair(connects, "connect"),
                                    {accepts, "accept"},
                                    {sends, "send"},
                                    {receives, "receive"},
                                    {aborts, "abort"},
                                    {deliveries, "confirmation"}}) {
    if (count != 0) parts.push_back(absl::StrCat(count, " ", noun, count == 1 ? "" : "s"));
  }
  if (parts.empty()) return presence ? "its messages" : "nothing";
  return absl::StrJoin(parts, " and ");
}

Wait& Wait::operator+=(const Wait& other) {
  connects += other.connects;
  accepts += other.accepts;
  sends += other.sends;
  receives += other.receives;
  aborts += other.aborts;
  deliveries += other.deliveries;
  posted += other.posted;
  arrived += other.arrived;
  presence |= other.presence;
  exposed |= other.exposed;
  unsettled |= other.unsettled;
  return *this;
}

Waiter::Waiter(std::shared_ptr<Peer> peer) : peer_(std::move(peer)) { peer_->waiters.Add(*this); }

Waiter::~Waiter() { peer_->waiters.Remove(*this); }

void Waiter::Wake() { peer_->waiters.Wake(*this); }

void Waiter::NoteWaiting(telemetry::Awaits awaits, const telemetry::Backlog& backlog) const {
  if (peer_->dossier != nullptr) peer_->dossier->backlogs[awaits] += backlog;
}

void Waiter::NoteWaiting(telemetry::Awaits awaits, Instant& since, Instant now) const {
  if (since == Instant()) since = now;
  NoteWaiting(awaits, {1, now - since});
}

Wait Waiters::Survey(Instant now) {
  Wait sum{.posted = dozing_posted_, .arrived = dozing_arrived_};
  for (uint32_t place = 0; place < awake_;) {
    Waiter& waiter = *all_[place];
    Wait own;
    waiter.Survey(own, now);
    sum += own;
    if (own.any() || own.unsettled || !waiter.TryDoze()) {
      ++place;
      continue;
    }
    dozing_posted_ += waiter.dozing_posted_ = own.posted;
    dozing_arrived_ += waiter.dozing_arrived_ = own.arrived;
    Swap(place, --awake_);
  }
  return sum;
}

void Waiters::WakeAll() {
  awake_ = static_cast<uint32_t>(all_.size());
  dozing_posted_ = dozing_arrived_ = 0;
}

void Waiters::Add(Waiter& waiter) {
  waiter.place_ = static_cast<uint32_t>(all_.size());
  all_.push_back(&waiter);
  Wake(waiter);
}

void Waiters::Remove(Waiter& waiter) {
  Wake(waiter);
  Swap(waiter.place_, --awake_);
  Swap(waiter.place_, static_cast<uint32_t>(all_.size() - 1));
  all_.pop_back();
}

void Waiters::Wake(Waiter& waiter) {
  if (waiter.place_ < awake_) return;
  dozing_posted_ -= waiter.dozing_posted_;
  dozing_arrived_ -= waiter.dozing_arrived_;
  Swap(waiter.place_, awake_++);
}

void Waiters::Swap(uint32_t one, uint32_t other) {
  std::swap(all_[one], all_[other]);
  all_[one]->place_ = one;
  all_[other]->place_ = other;
}

Wait Peer::Survey(Instant now) {
  if (dossier != nullptr) dossier->backlogs = {};
  Wait wait = waiters.Survey(now);
  if (confirmation.awaited) wait.deliveries = confirmation.asked - confirmation.confirmed;
  return wait;
}

}  // namespace weft::link
