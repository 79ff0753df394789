// The Worker methods that Weft's own threads call. They only try the lock, so that no caller can
// hold those threads up.

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "protocols/base/worker.h"

namespace weft {
namespace {

// tcp takes several polls to accept a socket and read from it, with no completion to show for them.
constexpr int kPollsPerPass = 4;
// No call holds the lock for this long, unless it is stuck.
constexpr Duration kStatsLockTimeout = std::chrono::milliseconds(100);

// About half of what the progress thread sleeps after `idle_time`, so that none of its passes is
// skipped when this is its only worker.
Duration IdlePollInterval(Duration idle_time) {
  return std::min<Duration>(idle_time / 8, std::chrono::milliseconds(50));
}

}  // namespace

Worker::IdleStatus Worker::TryProgress() {
  if (!lock_.TryLock())
    return {.activity = ProgressThread::Activity::kCallerPolling, .unused = false};
  const LockGuard guard(lock_, std::adopt_lock);
  return {ProgressInBackground(), IsUnused()};
}

Worker::IdleStatus Worker::TryProgressIfDue(Instant now) {
  using enum ProgressThread::Activity;
  if (!lock_.TryLock()) return {.activity = kCallerPolling, .unused = false};
  const LockGuard guard(lock_, std::adopt_lock);
  if (now < next_idle_poll_ && !used_since_pass_ && polls_ == polls_at_last_pass_) {
    return {kIdle, IsUnused()};
  }
  const ProgressThread::Activity activity = ProgressInBackground();
  if (activity != kIdle) idle_since_ = now;
  next_idle_poll_ = now + IdlePollInterval(now - idle_since_);
  return {activity, IsUnused()};
}

bool Worker::IsUnused() {
  if (open_comms_ != 0 || !connection_manager_->idle()) return false;
  return !failure_.ok() || close_budget_->aborted() || !control_plane_->RequireDeliveryAcks();
}

ProgressThread::Activity Worker::ProgressInBackground() {
  using enum ProgressThread::Activity;
  control::ControlPlane& control_plane = *control_plane_;
  control_plane.AllowCudaCalls(false);
  const absl::Cleanup restore = [&control_plane] { control_plane.AllowCudaCalls(true); };
  const bool used = std::exchange(used_since_pass_, false);
  fast_post_enabled_ = false;
  ProgressThread::Activity activity = kCallerPolling;
  if (polls_ != polls_at_last_pass_) {
    // A caller has polled since the last pass, but may just have stopped, so poll once.
    PollAll();
  } else {
    bool work = used || protocol_->HasUnfinishedRequests() || flusher_.HasPendingFlush();
    for (int i = 0; i < kPollsPerPass; ++i) work |= PollAll();
    work |= failure_.ok() && control_plane.busy();
    activity = work ? kBusy : kIdle;
  }
  polls_at_last_pass_ = polls_;
  return activity;
}

std::optional<telemetry::WorkerSample> Worker::TryCollectStats() {
  if (!lock_.TryLockFor(kStatsLockTimeout)) return std::nullopt;
  LockGuard guard(lock_, std::adopt_lock);
  return stats_.Collect();
}

}  // namespace weft
