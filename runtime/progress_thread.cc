#include "runtime/progress_thread.h"

#include <algorithm>

#include "core/status.h"

namespace weft {
namespace {

constexpr Duration kMinSleep = std::chrono::milliseconds(1);
constexpr Duration kMaxSleepWhileCallerPolls = std::chrono::milliseconds(10);
constexpr Duration kMaxSleep = std::chrono::milliseconds(100);

Duration NextSleepInterval(Duration last, ProgressThread::Activity activity) {
  if (activity == ProgressEngine::Activity::kBusy) return kMinSleep;
  const bool idle = activity == ProgressEngine::Activity::kIdle;
  return std::min(last + last / 4, idle ? kMaxSleep : kMaxSleepWhileCallerPolls);
}

}  // namespace

absl::Status ProgressThread::Start() {
  Stop();
  WEFT_RETURN_IF_ERROR(Annotate("cannot create the progress thread's eventfd", wake_event_.Init()));
  return Annotate("cannot start the progress thread",
                  StartThread("weft-progress", [this] { Run(); }, thread_));
}

void ProgressThread::Stop() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  wake_event_.Signal();
  thread_.join();
  stopping_ = false;
}

void ProgressThread::Wake() {
  if (state_.exchange(State::kWakeRequested) == State::kSleeping) wake_event_.Signal();
}

void ProgressThread::Run() {
  Duration interval = kMinSleep;
  while (!stopping_) {
    state_ = State::kRunning;
    const Activity activity = run_pass_();
    if (!activity) return;
    interval = NextSleepInterval(interval, activity);
    // Only an idle thread sleeps long enough to be worth a caller's system call to wake it.
    if (activity == ProgressEngine::Activity::kIdle &&
        state_.exchange(State::kSleeping) == State::kWakeRequested) {
      interval = kMinSleep;
    }
    wake_event_.WaitFor(interval);
    if (activity == ProgressEngine::Activity::kIdle && state_ == State::kWakeRequested)
      interval = kMinSleep;
  }
}

}  // namespace weft
