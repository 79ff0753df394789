#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/fork_detector.h"
#include "core/lock.h"
#include "protocols/base/gdr_flusher.h"
#include "protocols/base/protocol.h"
#include "protocols/control/control_plane.h"

namespace weft {

// A worker's one lock, and the poll that runs under it. Everything on the worker's rails is guarded
// by this lock, so nothing below needs another. Methods need the lock unless they say otherwise.
//
// The rails are open, then closing, then closed. The progress thread only checks on a close. Any
// other thread waits for it when it takes the lock, and so finds the rails either open or closed.
class ABSL_LOCKABLE ProgressEngine : NonMovable {
 public:
  // What a pass of the progress thread has found.
  enum class Activity { kIdle, kCallerPolling, kBusy };

  // `wake` cuts the progress thread's sleep short.
  ProgressEngine(const std::string& device_name, const control::LocalRails& rails,
                 control::WorkerStats& stats, Log& log, std::function<void()> wake);
  // Call it once, before anything else.
  void Start(control::ControlPlane& control_plane, Protocol& protocol, GdrFlusher& flusher);

  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    lock_.Lock();
    AwaitClose();
  }
  // These two leave a close running. Call AwaitClose before calling into a protocol.
  [[nodiscard]] bool TryLock()
      ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return lock_.TryLock();
  }
  [[nodiscard]] bool TryLockFor(Duration time)
      ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return lock_.TryLockFor(time);
  }
  void Unlock() ABSL_UNLOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.Unlock(); }
  bool has_waiters() const { return lock_.has_waiters(); }

  // For the application's threads: runs `work` under the lock, which it takes.
  template <typename Work>
  [[gnu::always_inline]] auto RunLocked(Work work) {
    const LockGuard guard(*this);
    MarkUsed();
    return work();
  }
  // On the first call after a pass of the progress thread, this wakes that thread, registers the
  // GPU memory that it has left, and enables the fast path.
  void MarkUsed() {
    if (!used_since_pass_) OnFirstUse();
  }
  // MarkUsed has run since the progress thread's last pass, and no latency sample is due.
  bool fast_post_enabled() const { return fast_post_enabled_; }
  // Returns the time if the next message is to be timed, and otherwise Instant().
  Instant TakeLatencySample() {
    const Instant start = stats_.TakeLatencySample() ? Clock::now() : Instant();
    fast_post_enabled_ = !stats_.wants_latency_sample();
    return start;
  }

  // Reads the CQs, runs deferred work and sends packets. Each returns true if anything completed.
  // PollInline is for the one hot caller. PollAll includes the timers and the standby.
  bool PollInline();
  bool Poll();
  bool PollAll();
  uint64_t polls() const { return polls_; }
  // Shared by every DeferredQueue. While it is not 0, Protocol::RunDeferred follows every poll.
  size_t& deferred_count() { return deferred_count_; }
  Protocol& protocol() const { return *protocol_; }

  // For the progress thread: runs `work`, in which polls neither call CUDA nor wait.
  template <typename Work>
  auto RunInBackground(Work work) {
    in_background_ = true;
    used_since_pass_ = fast_post_enabled_ = false;
    const absl::Cleanup end_pass = [this] {
      in_background_ = false;
      polls_at_last_pass_ = polls_;
    };
    return work();
  }
  Activity PollInBackground();
  bool in_background() const { return in_background_; }
  bool touched_since_pass() const { return used_since_pass_ || polls_ != polls_at_last_pass_; }

  // OK while the rails are open, and then why they were closed.
  const absl::Status& failure() const { return failure_; }
  // These two need no lock. A forked child shares the parent's sockets, and must leave them alone.
  bool failed() const { return failed_; }
  bool in_forked_child() const { return fork_detector_.in_child(); }

  // Both start to close the rails, unless they are closed. BeginFailure also reports the reason.
  void BeginClose(const absl::Status& reason);
  void BeginFailure(const absl::Status& reason);
  // The same for a completion handler, which must not close anything itself.
  void FailOnNextPoll(const absl::Status& reason) {
    pending_error_.Update(reason);
    next_slow_poll_ = 0;
  }
  // Once the provider has released every buffer, these fail all requests. TryFinishClose returns
  // false until then.
  bool TryFinishClose();
  void AwaitClose() {
    if (closing_) [[unlikely]] {
      WaitForClose();
    }
  }
  // For the worker's destructor: closes the rails and waits, but fails no request.
  void CloseRails();

 private:
  void OnFirstUse();
  bool PollRail(fabric::Rail& rail) {
    const ssize_t completions = rail.Poll();
    if (completions < 0) [[unlikely]] {
      next_slow_poll_ = 0;
    }
    return completions > 0;
  }
  // Slow-path work, run every 32 polls: timers, event queues, and the idle standby rail's CQ.
  bool SlowPoll();
  void OnCqFailure(control::LocalRail rail);
  void CloseEndpoints();
  [[gnu::cold]] void WaitForClose();

  SpinLock lock_;
  bool used_since_pass_ = false;
  bool fast_post_enabled_ = false;
  bool closing_ = false;
  bool in_background_ = false;
  std::atomic<bool> failed_ = false;
  uint64_t polls_ = 0;
  uint64_t next_slow_poll_ = 0;
  size_t deferred_count_ = 0;
  absl::Status failure_;
  const std::span<const std::unique_ptr<fabric::Rail>> primary_rails_;
  control::ControlPlane* control_plane_ = nullptr;
  Protocol* protocol_ = nullptr;
  GdrFlusher* flusher_ = nullptr;

  uint64_t polls_at_last_pass_ = 0;
  Instant standby_due_;
  Instant standby_busy_until_;
  Instant events_due_;
  absl::Status pending_error_;

  const ForkDetector fork_detector_;
  const std::string& device_name_;
  const control::LocalRails& rails_;
  control::WorkerStats& stats_;
  Log& log_;
  const std::function<void()> wake_;
};

[[gnu::always_inline]] inline bool ProgressEngine::PollInline() {
  if (!failure_.ok()) [[unlikely]] {
    return false;
  }
  bool completed = false;
  for (const auto& rail : primary_rails_) completed |= PollRail(*rail);
  if (++polls_ >= next_slow_poll_) [[unlikely]] {
    completed |= SlowPoll();
    if (!failure_.ok()) return false;
  }
  if (deferred_count_ != 0) protocol_->RunDeferred(Clock::now());
  if (control_plane_->has_pending_work()) control_plane_->SendPending();
  if (!completed) control_plane_->OnIdlePoll();
  return completed;
}

}  // namespace weft
