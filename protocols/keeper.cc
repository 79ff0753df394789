#include "protocols/keeper.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/time/time.h"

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
  if (!alarm_.valid()) alarm_ = FileDescriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!alarm_.valid()) return absl::ErrnoToStatus(errno, "cannot make the keeper's eventfd");

  // The application's signals are for its own threads. A new thread inherits this mask.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const absl::Cleanup restore = [&before] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
  try {
    thread_ = std::thread(&Keeper::Run, this);
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "cannot start the keeper thread");
  }
  return absl::OkStatus();
}

void Keeper::Stop() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  eventfd_write(alarm_.get(), 1);
  thread_.join();
  stopping_ = false;
}

void Keeper::Nudge() {
  if (state_.exchange(State::kNudged) == State::kDozing) eventfd_write(alarm_.get(), 1);
}

void Keeper::Run() {
  pthread_setname_np(pthread_self(), "weft-keeper");
  Duration pause = kShortestSleep;
  while (!stopping_) {
    state_ = State::kAwake;
    const Finding finding = round_();
    if (finding == Finding::kNothingToKeep) return;
    pause = NextPause(pause, finding);
    // Only a quiet keeper is worth a caller's system call to wake.
    if (finding == Finding::kQuiet && state_.exchange(State::kDozing) == State::kNudged) {
      pause = kShortestSleep;
    }
    Sleep(pause);
    if (finding == Finding::kQuiet && state_ == State::kNudged) pause = kShortestSleep;
  }
}

void Keeper::Sleep(Duration duration) {
  pollfd alarm{alarm_.get(), POLLIN, 0};
  const timespec timeout = absl::ToTimespec(absl::FromChrono(duration));
  eventfd_t rings = 0;
  if (ppoll(&alarm, 1, &timeout, nullptr) > 0) eventfd_read(alarm_.get(), &rings);
}

}  // namespace weft
