#include "core/thread.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/time.h"

namespace weft {

absl::Status StartThread(const char* name, std::function<void()> body, std::thread& thread) {
  // A new thread inherits this mask.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const absl::Cleanup restore = [&before] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
  try {
    thread = std::thread([name, run = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      run();
    });
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "pthread_create");
  }
  return absl::OkStatus();
}

absl::Status Alarm::Prepare() {
  if (!bell_.valid()) bell_ = FileDescriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  return bell_.valid() ? absl::OkStatus() : absl::ErrnoToStatus(errno, "eventfd");
}

void Alarm::Ring() const { eventfd_write(bell_.get(), 1); }

void Alarm::Sleep(Duration duration) const {
  pollfd bell{bell_.get(), POLLIN, 0};
  const timespec timeout = absl::ToTimespec(absl::FromChrono(duration));
  eventfd_t rings = 0;
  if (ppoll(&bell, 1, &timeout, nullptr) > 0) eventfd_read(bell_.get(), &rings);
}

}  // namespace weft
