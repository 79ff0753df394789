#include "cli/check/case_supervisor.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/check/side_process.h"
#include "cli/driver/child_process.h"

namespace weft::check {
namespace {

using driver::ChildProcess;

constexpr Duration kPollInterval = std::chrono::milliseconds(1);
// A process that is stuck in a driver may never die.
constexpr Duration kKillTimeout = std::chrono::seconds(10);
// The limit for each side, large enough for a sanitizer's report.
constexpr size_t kMaxLogBytes = 12 * kKiB;

// The plugin may have corrupted shared memory, so check that `text` points into a loaded image.
const char* ValidLiteralOrNull(const char* text) {
  Dl_info image{};
  return text != nullptr && dladdr(text, &image) != 0 ? text : nullptr;
}

std::string SignalName(int signal) {
  constexpr auto kNames = std::to_array<std::pair<int, const char*>>({{SIGSEGV, "SIGSEGV"},
                                                                      {SIGABRT, "SIGABRT"},
                                                                      {SIGBUS, "SIGBUS"},
                                                                      {SIGFPE, "SIGFPE"},
                                                                      {SIGILL, "SIGILL"},
                                                                      {SIGPIPE, "SIGPIPE"},
                                                                      {SIGKILL, "SIGKILL"},
                                                                      {SIGTERM, "SIGTERM"}});
  for (const auto& [number, name] : kNames) {
    if (number == signal) return name;
  }
  return absl::StrCat("signal ", signal);
}

class CaseSupervisor {
 public:
  CaseSupervisor(const Case& test_case, Duration timeout, SharedStatus& shared)
      : case_(test_case), timeout_(timeout), shared_(shared) {}

  absl::Status Start(const PluginUnderTest& target) {
    // Both sockets stay open here, so that one side's death causes no error on the other.
    WEFT_ASSIGN_OR_RETURN(auto sockets,
                          driver::BootstrapSocket::CreatePair(2 * timeout_ + kKillTimeout));
    sockets_.push_back(std::move(sockets.first));
    sockets_.push_back(std::move(sockets.second));
    for (size_t index = 0; index < static_cast<size_t>(case_.sides); ++index) {
      WEFT_RETURN_IF_ERROR(StartSide(index, target));
    }
    return absl::OkStatus();
  }

  void Monitor(pid_t parent_pid) {
    const Instant deadline = Clock::now() + timeout_;
    while (!shared_.verdict_ready && !failure_ && getppid() == parent_pid && AnyAlive()) {
      if (Clock::now() > deadline) {
        failure_ = DescribeHang();
        return;
      }
      std::this_thread::sleep_for(kPollInterval);
      PollChildren();
    }
  }

  void KillAll() {
    killing_ = true;
    for (SupervisedProcess& child : children_) child.process.Signal(SIGKILL);
    const Instant deadline = Clock::now() + kKillTimeout;
    for (;;) {
      PollChildren();
      // The supervisor is a subreaper, so it adopts orphans, whatever their group or session.
      if (!AnyAlive() && !ChildProcess::KillOrphans()) return;
      if (Clock::now() > deadline) {
        failure_ = absl::StrCat(failure_.value_or(""), failure_ ? "; " : "",
                                "a process could not be killed");
        return;
      }
      std::this_thread::sleep_for(kPollInterval);
    }
  }

  // A crash or hang overrides any error that it caused on the other side.
  void WriteResult() {
    if (failure_) {
      shared_.verdict = Verdict::kFailed;
      shared_.reason.Set(*failure_);
    }
    std::string log;
    for (size_t index = 0; index < children_.size(); ++index) {
      const char* label = index == 0 ? "sender: " : "receiver: ";
      for (const auto line : absl::StrSplit(children_[index].log, '\n', absl::SkipWhitespace())) {
        absl::StrAppend(&log, case_.sides == Sides::kTwo ? label : "", line, "\n");
      }
    }
    shared_.log.Set(log);
  }

 private:
  struct SupervisedProcess {
    ChildProcess process;
    FileDescriptor output;
    // Cleared when the exit is handled, which may be after `process` has seen it.
    bool alive = true;
    std::string log;
    uint64_t call_count = 0;
    Instant last_call_time = Clock::now();
  };

  absl::Status StartSide(size_t index, const PluginUnderTest& target) {
    std::array<int, 2> pipe_ends{};
    if (pipe2(pipe_ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe");
    FileDescriptor reading(pipe_ends[0]);
    const FileDescriptor writing(pipe_ends[1]);
    fcntl(reading.get(), F_SETFL, O_NONBLOCK);
    const auto run_side = [&]() -> absl::Status {
      // A plugin that signals its process group then affects only this side.
      setpgid(0, 0);
      shared_.sides[index].pid = getpid();
      dup2(writing.get(), STDOUT_FILENO);
      dup2(writing.get(), STDERR_FILENO);
      RunSide(case_, index, target, shared_, sockets_[index]);
    };
    WEFT_ASSIGN_OR_RETURN(ChildProcess process,
                          ChildProcess::Fork(run_side, ChildProcess::IfOrphaned::kKill));
    children_.push_back({std::move(process), std::move(reading)});
    return absl::OkStatus();
  }

  bool AnyAlive() const { return std::ranges::any_of(children_, &SupervisedProcess::alive); }

  // Publishes each side's state, and collects its output.
  void PollChildren() {
    for (size_t index = 0; index < children_.size(); ++index) {
      SupervisedProcess& child = children_[index];
      const ChildProcess::State state = child.process.Poll();
      shared_.sides[index].state = state;
      if (state == ChildProcess::State::kExited && std::exchange(child.alive, false)) OnExit(index);
      DrainOutput(child);
      const uint64_t calls = shared_.sides[index].call_count;
      if (std::exchange(child.call_count, calls) != calls) child.last_call_time = Clock::now();
    }
  }

  static void DrainOutput(SupervisedProcess& child) {
    // A pipe's full capacity.
    std::array<char, 64 * kKiB> chunk;
    const ssize_t size = read(child.output.get(), chunk.data(), chunk.size());
    if (size > 0) child.log.append(chunk.data(), static_cast<size_t>(size));
    if (child.log.size() > kMaxLogBytes) child.log.erase(0, child.log.size() - kMaxLogBytes);
  }

  void OnExit(size_t index) {
    const SideStatus& side = shared_.sides[index];
    const ChildProcess::ExitStatus status = children_[index].process.exit_status();
    const bool expected =
        status.signal == SIGKILL ? killing_ || side.kill_expected : status.ok() && side.passed;
    if (failure_ || expected) return;
    failure_ =
        absl::StrCat(SideName(case_.sides, index),
                     status.signal != 0 ? absl::StrCat(" died of ", SignalName(status.signal))
                                        : absl::StrCat(" exited with status ", status.code),
                     DescribeLocation(side));
  }

  static std::string DescribeLocation(const SideStatus& side) {
    if (side.passed) return " at exit";
    const char* call = ValidLiteralOrNull(side.current_call);
    return call != nullptr ? absl::StrCat(" in ", call) : "";
  }

  std::string DescribeHang() const {
    std::vector<std::string> stuck;
    std::vector<std::string> waiting;
    for (size_t index = 0; index < children_.size(); ++index) {
      const SideStatus& side = shared_.sides[index];
      const char* name = SideName(case_.sides, index);
      if (side.state != SideStatus::State::kRunning) continue;
      // A polling side is usually inside a call too, but its call count keeps rising.
      const bool stalled = Clock::now() - children_[index].last_call_time > timeout_ / 4;
      if (const std::string location = DescribeLocation(side); stalled && !location.empty()) {
        stuck.push_back(absl::StrCat(name, " was stuck", location));
      } else if (const char* waiting_for = ValidLiteralOrNull(side.waiting_for)) {
        waiting.push_back(absl::StrCat(name, " was waiting for ", waiting_for));
      }
    }
    const std::vector<std::string>& descriptions = stuck.empty() ? waiting : stuck;
    return absl::StrCat("timed out after ", FormatDuration(timeout_),
                        descriptions.empty() ? "" : ": ", absl::StrJoin(descriptions, ", and "));
  }

  const Case& case_;
  const Duration timeout_;
  SharedStatus& shared_;
  std::vector<driver::BootstrapSocket> sockets_;
  std::vector<SupervisedProcess> children_;
  // Describes a crash, an unexpected exit or a hang.
  std::optional<std::string> failure_;
  bool killing_ = false;
};

}  // namespace

void SuperviseCase(const Case& test_case, const PluginUnderTest& target, Duration timeout,
                   pid_t parent_pid, SharedStatus& shared) {
  // A new session does not get Ctrl-C, so the supervisor can clean up after the command dies.
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (const int dev_null = open("/dev/null", O_RDONLY); dev_null > 0) {
    dup2(dev_null, STDIN_FILENO);
    close(dev_null);
  }
  CaseSupervisor supervisor(test_case, timeout, shared);
  const absl::Status started = supervisor.Start(target);
  if (started.ok()) supervisor.Monitor(parent_pid);
  supervisor.KillAll();
  supervisor.WriteResult();
  if (!started.ok()) {
    shared.verdict = Verdict::kFailed;
    shared.reason.Set(absl::StrCat("the case could not start: ", started.message()));
  }
  _exit(0);
}

}  // namespace weft::check
