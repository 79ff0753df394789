#include "cli/driver/child_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/status.h"

namespace weft::driver {
namespace {

// Time between SIGTERM and the forced kill, in case the signal is ignored or its handler hangs.
constexpr std::chrono::seconds kSigtermTimeout(1);

void ExitWithParent(pid_t parent) {
  static std::atomic<pid_t> parent_pid;
  // A forked child inherits the handler, and must not act on it.
  static std::atomic<pid_t> self;
  parent_pid = parent;
  self = getpid();
  // SIGCONT is the parent-death signal, as no other both wakes a stopped process and can be caught.
  std::signal(SIGCONT, [](int) {
    if (getpid() != self || getppid() == parent_pid) return;
    std::signal(SIGALRM, SIG_DFL);
    alarm(kSigtermTimeout.count());
    kill(getpid(), SIGTERM);
  });
  // The kernel sends SIGHUP first to an orphaned process group that has a stopped member.
  std::signal(SIGHUP, SIG_IGN);
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  if (getppid() != parent) _exit(1);
}

}  // namespace

absl::StatusOr<ChildProcess> ChildProcess::Fork(absl::FunctionRef<absl::Status()> body) {
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, "fork");
  if (pid > 0) return ChildProcess(pid);

  ExitWithParent(parent);
  const absl::Status status = body();
  if (!status.ok()) std::fprintf(stderr, "weft: %s\n", std::string(status.message()).c_str());
  // Not _exit: the plugin must survive the exit handlers that a real program runs.
  std::exit(status.ok() ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
}

ChildProcess::~ChildProcess() {
  if (pid_ == 0) return;
  kill(pid_, SIGTERM);
  kill(pid_, SIGCONT);
  Await(kSigtermTimeout).IgnoreError();
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

absl::Status ChildProcess::Await(Duration timeout) {
  int status = 0;
  for (const Instant start = Clock::now(); waitpid(pid_, &status, WNOHANG) != pid_;) {
    const Duration waited = Clock::now() - start;
    if (waited > timeout) {
      return absl::DeadlineExceededError(
          absl::StrCat("a process did not finish within ", FormatDuration(timeout)));
    }
    // Polls rarely enough not to disturb a measurement.
    std::this_thread::sleep_for(std::clamp<Duration>(waited / 2, std::chrono::milliseconds(1),
                                                     std::chrono::milliseconds(50)));
  }
  pid_ = 0;
  if (WIFSIGNALED(status)) {
    return absl::AbortedError(absl::StrCat("a process died of signal ", WTERMSIG(status)));
  }
  return WEXITSTATUS(status) == 0 ? absl::OkStatus() : absl::AbortedError("a process failed");
}

}  // namespace weft::driver
