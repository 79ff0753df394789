#include "protocols/keeper.h"

#include <algorithm>

#include "core/status.h"

namespace weft {
namespace {

constexpr Duration kShortestSleep = std::chrono::milliseconds(1);
constexpr Duration kLongestSleepBesideCaller = std::chrono::milliseconds(10);
constexpr Duration kLongestSleep = std::chrono::milliseconds(100);

Duration NextPause(Duration last, Keeper::Finding finding) {
  if (finding == Keeper::Finding::kWork) return kShortestSleep;
  const bool quiet = finding == Keeper::Finding::kQuiet;
  return std::min(last + last / 4, quiet ? kLongestSleep : kLongestSleepBesideCaller);
}

}  // namespace

absl::Status Keeper::Start() {
  Stop();
  WEFT_RETURN_IF_ERROR(Annotate("cannot make the keeper's eventfd", alarm_.Prepare()));
  return Annotate("cannot start the keeper thread",
                  StartThread("weft-keeper", [this] { Run(); }, thread_));
}

void Keeper::Stop() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  alarm_.Ring();
  thread_.join();
  stopping_ = false;
}

void Keeper::Nudge() {
  if (state_.exchange(State::kNudged) == State::kDozing) alarm_.Ring();
}

void Keeper::Run() {
  Duration pause = kShortestSleep;
  while (!stopping_) {
    state_ = State::kAwake;
    const Finding finding = round_();
    if (finding == Finding::kNothingToKeep) return;
    pause = NextPause(pause, finding);
    // Only an idle thread sleeps long enough to be worth a caller's system call to wake it.
    if (finding == Finding::kQuiet && state_.exchange(State::kDozing) == State::kNudged) {
      pause = kShortestSleep;
    }
    alarm_.Sleep(pause);
    if (finding == Finding::kQuiet && state_ == State::kNudged) pause = kShortestSleep;
  }
}

}  // namespace weft
