// The Worker methods that Weft's own threads call. They only try the lock, so that no caller can
// hold those threads up.

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "protocols/station.h"

namespace weft {
namespace {

// tcp takes several polls to accept a socket and read from it, with no completion to show for them.
constexpr int kPollsPerRound = 4;
// No call holds the lock for this long, unless it is stuck.
constexpr Duration kPatienceWithLock = std::chrono::milliseconds(100);

// About half of what the progress thread sleeps after `idle_time`, so that none of its passes is
// skipped when this is its only worker.
Duration RestAfter(Duration quiet) {
  return std::min<Duration>(quiet / 8, std::chrono::milliseconds(50));
}

}  // namespace

Station::Condition Station::Tend() {
  if (!lock_.TryLock()) return {.finding = Keeper::Finding::kCallerPresent, .unused = false};
  const Guard guard(lock_, std::adopt_lock);
  return {StandInForCaller(), Unused()};
}

Station::Condition Station::TendIfDue(Instant now) {
  using enum Keeper::Finding;
  if (!lock_.TryLock()) return {.finding = kCallerPresent, .unused = false};
  const Guard guard(lock_, std::adopt_lock);
  if (now < rests_until_ && !used_since_round_ && polls_ == polls_at_last_round_) {
    return {kQuiet, Unused()};
  }
  const Keeper::Finding finding = StandInForCaller();
  if (finding != kQuiet) quiet_since_ = now;
  rests_until_ = now + RestAfter(now - quiet_since_);
  return {finding, Unused()};
}

bool Station::Unused() {
  if (open_comms_ != 0 || !handshake_->idle()) return false;
  return !failure_.ok() || patience_->aborted() || !link_->AwaitDeliveries();
}

Keeper::Finding Station::StandInForCaller() {
  using enum Keeper::Finding;
  link::Link& link = *link_;
  link.AllowCudaCalls(false);
  const absl::Cleanup restore = [&link] { link.AllowCudaCalls(true); };
  const bool used = std::exchange(used_since_round_, false);
  may_post_at_once_ = false;
  Keeper::Finding finding = kCallerPresent;
  if (polls_ != polls_at_last_round_) {
    // A caller has polled since the last pass, but may just have stopped, so poll once.
    PollEverything();
  } else {
    bool work = used || protocol_->HasUnfinishedRequests() || flusher_.awaited();
    for (int i = 0; i < kPollsPerRound; ++i) work |= PollEverything();
    work |= failure_.ok() && link.busy();
    finding = work ? kWork : kQuiet;
  }
  polls_at_last_round_ = polls_;
  return finding;
}

std::optional<telemetry::Reading> Station::TryRead() {
  if (!lock_.TryLockFor(kPatienceWithLock)) return std::nullopt;
  Guard guard(lock_, std::adopt_lock);
  return meter_.Read();
}

}  // namespace weft
