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
                                    {aborts, "abort"}}) {
    if (count != 0) parts.push_back(absl::StrCat(count, " ", noun, count == 1 ? "" : "s"));
  }
  if (parts.empty()) return presence ? "its messages" : "nothing";
  return absl::StrJoin(parts, " and ");
}

Waiter::Waiter(std::shared_ptr<Peer> peer) : peer_(std::move(peer)), place_(peer_->waiters.size()) {
  peer_->waiters.push_back(this);
}

Waiter::~Waiter() {
  std::vector<Waiter*>& all = peer_->waiters;
  all.back()->place_ = place_;
  all[place_] = all.back();
  all.pop_back();
}

void Waiter::NoteWaiting(telemetry::Awaits awaits, const telemetry::Backlog& backlog) const {
  if (peer_->dossier != nullptr) peer_->dossier->backlogs[awaits] += backlog;
}

void Waiter::NoteWaiting(telemetry::Awaits awaits, Instant& since, Instant now) const {
  if (since == Instant()) since = now;
  NoteWaiting(awaits, {1, now - since});
}

Wait Peer::Survey(Instant now) {
  if (dossier != nullptr) dossier->backlogs = {};
  Wait wait;
  for (Waiter* waiter : waiters) waiter->Survey(wait, now);
  return wait;
}

}  // namespace weft::link
