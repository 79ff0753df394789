#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "absl/status/status.h"
#include "core/clock.h"
#include "core/pinned.h"
#include "core/thread.h"

namespace weft {

// The thread that makes progress when NCCL does not: NCCL stops calling once it has nothing
// outstanding, though a provider may still hold staged bytes and a peer may still have questions.
//
// It runs a round every millisecond while it has work. It slows to a hundred a second while callers
// do that work themselves, as each waking can take a core from them, and to ten a second when
// nothing is going on. Nudge is thread-safe; the caller serialises Start and Stop.
class Keeper : Pinned {
 public:
  // In order of urgency.
  enum class Finding { kNothingToKeep, kQuiet, kCallerPresent, kWork };

  explicit Keeper(std::function<Finding()> round) : round_(std::move(round)) {}
  ~Keeper() { Stop(); }

  // For a keeper that has not run yet, was stopped, or found nothing to keep.
  absl::Status Start();
  // Waits for the round in progress.
  void Stop();
  // Says that something is going on, which ends a long sleep.
  void Nudge();

 private:
  enum class State { kAwake, kNudged, kDozing };

  void Run();

  const std::function<Finding()> round_;
  Alarm alarm_;
  // Both sides exchange it, so one of them always sees the other's word, and no nudge is missed.
  std::atomic<State> state_ = State::kAwake;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace weft
