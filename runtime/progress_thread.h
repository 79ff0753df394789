#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <thread>

#include "absl/status/status.h"
#include "core/clock.h"
#include "core/non_movable.h"
#include "core/thread.h"
#include "protocols/base/progress_engine.h"

namespace weft {

// Makes progress when NCCL does not. NCCL stops calling once it has nothing outstanding, but a
// provider may still hold buffered sends, and peers may still send probes and requests.
//
// It runs a pass every millisecond while it has work. It slows to every 10 ms while callers are
// polling, as each wakeup can take a core from them, and to every 100 ms when idle. Wake is
// thread-safe; the caller serializes Start and Stop.
class ProgressThread : NonMovable {
 public:
  // What a pass has found. A pass that returns nothing ends the thread.
  using Activity = std::optional<ProgressEngine::Activity>;

  explicit ProgressThread(std::function<Activity()> run_pass) : run_pass_(std::move(run_pass)) {}
  ~ProgressThread() { Stop(); }

  // The thread must be new or stopped, or have ended by itself.
  absl::Status Start();
  // Waits for the pass in progress.
  void Stop();
  // Signals new activity, which cuts an idle sleep short.
  void Wake();

 private:
  enum class State { kRunning, kWakeRequested, kSleeping };

  void Run();

  const std::function<Activity()> run_pass_;
  WakeEvent wake_event_;
  // Both threads exchange it, so one always sees the other's write, and no wakeup is lost.
  std::atomic<State> state_ = State::kRunning;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace weft
