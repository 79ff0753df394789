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
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace weft::driver {
namespace {

// Time between SIGTERM and the forced kill, in case the signal is ignored or its handler hangs.
constexpr std::chrono::seconds kSigtermTimeout(1);
// How long the destructor waits after the forced kill.
constexpr std::chrono::seconds kSigkillTimeout(10);

void TerminateWithParent(pid_t parent) {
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
}

// SIGCHLD may have been inherited as ignored. The kernel then reaps each child at once, which loses
// its exit status and frees its pid for reuse.
void StopIgnoringSigchld() {
  struct sigaction action{};
  sigaction(SIGCHLD, nullptr, &action);
  if (action.sa_handler == SIG_IGN) std::signal(SIGCHLD, SIG_DFL);
}

}  // namespace

absl::StatusOr<ChildProcess> ChildProcess::Fork(absl::FunctionRef<absl::Status()> body,
                                                IfOrphaned if_orphaned) {
  StopIgnoringSigchld();
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, "fork");
  if (pid > 0) return ChildProcess(pid);

  if (if_orphaned == IfOrphaned::kTerminate) TerminateWithParent(parent);
  if (if_orphaned == IfOrphaned::kKill) prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  const absl::Status status = body();
  if (!status.ok()) std::fprintf(stderr, "weft: %s\n", std::string(status.message()).c_str());
  // Not _exit: the plugin must survive the exit handlers that a real program runs.
  std::exit(status.ok() ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
}

bool ChildProcess::KillOrphans() {
  pid_t reaped = 0;
  do {
    reaped = waitpid(-1, nullptr, WNOHANG);
  } while (reaped > 0);
  if (reaped < 0) return false;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    pid_t pid = 0;
    std::string status;
    if (!absl::SimpleAtoi(entry.path().filename().string(), &pid)) continue;
    std::getline(std::ifstream(entry.path() / "stat"), status, '\0');
    // Skips the process name, which is in parentheses and may contain any character.
    std::istringstream fields(status.substr(status.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (fields >> state >> parent && parent == getpid()) kill(pid, SIGKILL);
  }
  return true;
}

ChildProcess::~ChildProcess() {
  if (state_ == State::kExited) return;
  Signal(SIGTERM);
  Signal(SIGCONT);
  Await(kSigtermTimeout).IgnoreError();
  Kill(kSigkillTimeout);
}

ChildProcess::State ChildProcess::Poll() {
  if (state_ != State::kExited) Wait(WNOHANG);
  return state_;
}

absl::Status ChildProcess::Await(Duration timeout) {
  for (const Instant start = Clock::now(); Poll() != State::kExited;) {
    const Duration waited = Clock::now() - start;
    if (waited > timeout) {
      return absl::DeadlineExceededError(
          absl::StrCat("a process did not finish within ", FormatDuration(timeout)));
    }
    // Polls rarely enough not to disturb a measurement.
    std::this_thread::sleep_for(std::clamp<Duration>(waited / 2, std::chrono::milliseconds(1),
                                                     std::chrono::milliseconds(50)));
  }
  if (exit_status_.signal != 0) {
    return absl::AbortedError(absl::StrCat("a process died of signal ", exit_status_.signal));
  }
  if (exit_status_.code < 0) return absl::AbortedError("the exit status of a process was lost");
  return exit_status_.ok() ? absl::OkStatus() : absl::AbortedError("a process failed");
}

void ChildProcess::Signal(int signal) {
  if (Poll() != State::kExited) kill(pid_, signal);
}

void ChildProcess::Stop() {
  Signal(SIGSTOP);
  while (state_ == State::kRunning) Wait(0);
}

void ChildProcess::Kill(Duration timeout) {
  Signal(SIGKILL);
  if (absl::IsDeadlineExceeded(Await(timeout))) MarkExited({.signal = SIGKILL});
}

void ChildProcess::Wait(int options) {
  int status = 0;
  const pid_t changed = waitpid(pid_, &status, options | WUNTRACED | WCONTINUED);
  if (changed == 0 || (changed < 0 && errno == EINTR)) return;
  if (changed < 0) {
    // The pid is not that of a child any more.
    MarkExited({});
  } else if (WIFEXITED(status)) {
    MarkExited({.code = WEXITSTATUS(status)});
  } else if (WIFSIGNALED(status)) {
    MarkExited({.signal = WTERMSIG(status)});
  } else {
    state_ = WIFSTOPPED(status) ? State::kStopped : State::kRunning;
  }
}

void ChildProcess::MarkExited(ExitStatus status) {
  pid_ = 0;
  state_ = State::kExited;
  exit_status_ = status;
}

}  // namespace weft::driver
