#include "cli/check/warden.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/check/side_process.h"

namespace weft::check {
namespace {

constexpr Duration kTick = std::chrono::milliseconds(1);
// A process that is stuck in a driver may never die.
constexpr Duration kTimeToDie = std::chrono::seconds(10);
// The limit for each side, large enough for a sanitizer's report.
constexpr size_t kLogBytes = 12 * kKiB;

// The plugin may have corrupted shared memory, so check that `text` points into a loaded image.
const char* Literal(const char* text) {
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

// The supervisor is a subreaper, so orphans become its children, whatever their group or session.
void KillChildren() {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    pid_t process = 0;
    std::string status;
    if (!absl::SimpleAtoi(entry.path().filename().string(), &process)) continue;
    std::getline(std::ifstream(entry.path() / "stat"), status, '\0');
    // Skips the process name, which is in parentheses and may contain any character.
    std::istringstream fields(status.substr(status.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (fields >> state >> parent && parent == getpid()) kill(process, SIGKILL);
  }
}

class Warden {
 public:
  Warden(const Case& overseen, Duration time_limit, Board& board)
      : case_(overseen), time_limit_(time_limit), board_(board) {}

  absl::Status Start(const Subject& subject) {
    // Both sockets stay open here, so that one side's death causes no error on the other.
    WEFT_ASSIGN_OR_RETURN(auto ends, driver::Line::Pair(2 * time_limit_ + kTimeToDie));
    lines_.push_back(std::move(ends.first));
    lines_.push_back(std::move(ends.second));
    for (size_t index = 0; index < static_cast<size_t>(case_.sides); ++index) {
      WEFT_RETURN_IF_ERROR(StartSide(index, subject));
    }
    return absl::OkStatus();
  }

  void Watch(pid_t command) {
    const Instant deadline = Clock::now() + time_limit_;
    while (!board_.ruled && !mishap_ && getppid() == command &&
           std::ranges::any_of(wards_, &Ward::alive)) {
      if (Clock::now() > deadline) {
        mishap_ = DescribeHang();
        return;
      }
      std::this_thread::sleep_for(kTick);
      Look();
    }
  }

  void KillAll() {
    killing_ = true;
    for (const Ward& ward : wards_) {
      if (ward.alive) kill(ward.process, SIGKILL);
    }
    for (const Instant deadline = Clock::now() + kTimeToDie; Look();) {
      if (std::ranges::none_of(wards_, &Ward::alive)) KillChildren();
      if (Clock::now() > deadline) {
        mishap_ = absl::StrCat(mishap_.value_or(""), mishap_ ? "; " : "",
                               "a process could not be killed");
        return;
      }
      std::this_thread::sleep_for(kTick);
    }
  }

  // A crash or hang overrides any error that it caused on the other side.
  void Report() {
    if (mishap_) {
      board_.verdict = Verdict::kFailed;
      board_.reason.Set(*mishap_);
    }
    std::string log;
    for (size_t index = 0; index < wards_.size(); ++index) {
      const char* label = index == 0 ? "sender: " : "receiver: ";
      for (const auto line : absl::StrSplit(wards_[index].log, '\n', absl::SkipWhitespace())) {
        absl::StrAppend(&log, case_.sides == Sides::kTwo ? label : "", line, "\n");
      }
    }
    board_.log.Set(log);
  }

 private:
  struct Ward {
    pid_t process;
    FileDescriptor output;
    bool alive = true;
    std::string log;
    uint64_t calls = 0;
    Instant last_call = Clock::now();
  };

  absl::Status StartSide(size_t index, const Subject& subject) {
    std::array<int, 2> pipe_ends{};
    if (pipe2(pipe_ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe");
    FileDescriptor reading(pipe_ends[0]);
    const FileDescriptor writing(pipe_ends[1]);
    fcntl(reading.get(), F_SETFL, O_NONBLOCK);
    const pid_t warden = getpid();
    const pid_t process = fork();
    if (process < 0) return absl::ErrnoToStatus(errno, "fork");
    if (process > 0) {
      wards_.push_back({process, std::move(reading)});
      return absl::OkStatus();
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != warden) _exit(1);
    // A plugin that signals its process group then affects only this side.
    setpgid(0, 0);
    board_.sides[index].process = getpid();
    dup2(writing.get(), STDOUT_FILENO);
    dup2(writing.get(), STDERR_FILENO);
    PlaySide(case_, index, subject, board_, lines_[index]);
  }

  // Reaps children and collects their output. Returns whether any child remains.
  bool Look() {
    int status = 0;
    pid_t changed = 0;
    while ((changed = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
      for (size_t index = 0; index < wards_.size(); ++index) {
        if (wards_[index].process == changed && wards_[index].alive) Note(index, status);
      }
    }
    for (size_t index = 0; index < wards_.size(); ++index) {
      Ward& ward = wards_[index];
      Drain(ward);
      const uint64_t calls = board_.sides[index].calls;
      if (std::exchange(ward.calls, calls) != calls) ward.last_call = Clock::now();
    }
    return changed == 0;
  }

  static void Drain(Ward& ward) {
    // A pipe's full capacity.
    std::array<char, 64 * kKiB> chunk;
    const ssize_t size = read(ward.output.get(), chunk.data(), chunk.size());
    if (size > 0) ward.log.append(chunk.data(), static_cast<size_t>(size));
    if (ward.log.size() > kLogBytes) ward.log.erase(0, ward.log.size() - kLogBytes);
  }

  void Note(size_t index, int status) {
    Whereabouts& side = board_.sides[index];
    if (WIFSTOPPED(status) || WIFCONTINUED(status)) {
      side.state = WIFSTOPPED(status) ? Whereabouts::State::kFrozen : Whereabouts::State::kRunning;
      return;
    }
    wards_[index].alive = false;
    side.state = Whereabouts::State::kGone;
    const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    if (mishap_ || (killed && (killing_ || side.doomed)) || (status == 0 && side.finished)) return;
    mishap_ = absl::StrCat(SideName(case_.sides, index),
                           WIFSIGNALED(status)
                               ? absl::StrCat(" died of ", SignalName(WTERMSIG(status)))
                               : absl::StrCat(" exited with status ", WEXITSTATUS(status)),
                           PlaceOf(side));
  }

  static std::string PlaceOf(const Whereabouts& side) {
    if (side.finished) return " at exit";
    const char* call = Literal(side.call);
    return call != nullptr ? absl::StrCat(" in ", call) : "";
  }

  std::string DescribeHang() const {
    std::vector<std::string> stuck;
    std::vector<std::string> waiting;
    for (size_t index = 0; index < wards_.size(); ++index) {
      const Whereabouts& side = board_.sides[index];
      const char* name = SideName(case_.sides, index);
      if (side.state != Whereabouts::State::kRunning) continue;
      // A polling side is usually inside a call too, but its call count keeps rising.
      const bool still = Clock::now() - wards_[index].last_call > time_limit_ / 4;
      if (const std::string place = PlaceOf(side); still && !place.empty()) {
        stuck.push_back(absl::StrCat(name, " was stuck", place));
      } else if (const char* awaited = Literal(side.awaited)) {
        waiting.push_back(absl::StrCat(name, " was waiting for ", awaited));
      }
    }
    const std::vector<std::string>& told = stuck.empty() ? waiting : stuck;
    return absl::StrCat("no end after ", FormatDuration(time_limit_), told.empty() ? "" : ": ",
                        absl::StrJoin(told, ", and "));
  }

  const Case& case_;
  const Duration time_limit_;
  Board& board_;
  std::vector<driver::Line> lines_;
  std::vector<Ward> wards_;
  // Describes a crash, an unexpected exit or a hang.
  std::optional<std::string> mishap_;
  bool killing_ = false;
};

}  // namespace

void Oversee(const Case& overseen, const Subject& subject, Duration time_limit, pid_t command,
             Board& board) {
  // A new session does not get Ctrl-C, so the supervisor can clean up after the command dies.
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (const int nothing = open("/dev/null", O_RDONLY); nothing > 0) {
    dup2(nothing, STDIN_FILENO);
    close(nothing);
  }
  Warden warden(overseen, time_limit, board);
  const absl::Status started = warden.Start(subject);
  if (started.ok()) warden.Watch(command);
  warden.KillAll();
  warden.Report();
  if (!started.ok()) {
    board.verdict = Verdict::kFailed;
    board.reason.Set(absl::StrCat("the case could not start: ", started.message()));
  }
  _exit(0);
}

}  // namespace weft::check
