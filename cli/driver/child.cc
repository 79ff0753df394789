#include "cli/driver/child.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/status.h"

namespace weft::driver {

absl::StatusOr<Child> Child::Fork(absl::FunctionRef<absl::Status()> body) {
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t process = fork();
  if (process < 0) return absl::ErrnoToStatus(errno, "fork");
  if (process > 0) return Child(process);

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  const absl::Status status = body();
  if (!status.ok()) std::fprintf(stderr, "weft: %s\n", std::string(status.message()).c_str());
  // Not _exit: a plugin has to survive what a real program's exit does.
  std::exit(status.ok() ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
}

Child::~Child() {
  constexpr Duration kTimeToEnd = std::chrono::seconds(1);
  if (process_ == 0) return;
  // On this signal the shm provider removes its files.
  kill(process_, SIGTERM);
  kill(process_, SIGCONT);
  Await(kTimeToEnd).IgnoreError();
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
}

absl::Status Child::Await(Duration limit) {
  int status = 0;
  for (const Instant start = Clock::now(); waitpid(process_, &status, WNOHANG) != process_;) {
    const Duration waited = Clock::now() - start;
    if (waited > limit) {
      return absl::DeadlineExceededError(
          absl::StrCat("a process did not finish within ", FormatDuration(limit)));
    }
    // Seldom enough not to disturb a measurement.
    std::this_thread::sleep_for(std::clamp<Duration>(waited / 2, std::chrono::milliseconds(1),
                                                     std::chrono::milliseconds(50)));
  }
  process_ = 0;
  if (WIFSIGNALED(status)) {
    return absl::AbortedError(absl::StrCat("a process died of signal ", WTERMSIG(status)));
  }
  return WEXITSTATUS(status) == 0 ? absl::OkStatus() : absl::AbortedError("a process failed");
}

}  // namespace weft::driver
