#include "cli/check/side_process.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "cli/check/watched_plugin.h"

namespace weft::check {
namespace {

// After this many polls a wait sleeps between polls, so that parallel cases can share a core.
constexpr int kEagerPolls = 100;
constexpr Duration kNap = std::chrono::microseconds(20);

class SideProcess final : public Side, public Referee {
 public:
  SideProcess(const Case& played, size_t index, const Subject& subject, Board& board,
              driver::Line& line)
      : Side(subject, index == 0, line),
        case_(played),
        index_(index),
        board_(board),
        own_(board.sides[index]),
        other_(board.sides[1 - index]) {}

  void Play() {
    if (case_.name != kReloadCase) {
      const InCall call(own_, "dlopen");
      dlopen(subject().path.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    try {
      case_.body(*this);
      FinalizeRanks();
    } catch (const std::exception& error) {
      Object(absl::StrCat("an exception escaped: ", error.what()));
    }
    Exit();
  }

  Facts& facts() override { return board_.facts; }

  std::unique_ptr<Rank> NewRank(int version) override {
    if (subject().make_rank) return subject().make_rank(version);
    auto plugin = [&] {
      const InCall call(own_, "dlopen");
      return Succeed(Plugin::Load(subject().path, version));
    }();
    return std::make_unique<Rank>(std::make_unique<WatchedPlugin>(std::move(plugin), own_, users_),
                                  subject().device);
  }

  void FreezeOther() override { Signal(SIGSTOP, Whereabouts::State::kFrozen); }
  void ThawOther() override { Signal(SIGCONT, Whereabouts::State::kRunning); }
  void KillOther() override {
    other_.doomed = true;
    Signal(SIGKILL, Whereabouts::State::kGone);
  }
  void AwaitOthersExit() override { AwaitOther(Whereabouts::State::kGone); }

  void Exit() override {
    own_.finished = true;
    // Not _exit: the plugin must survive the exit handlers that a real program runs.
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  }

  bool pedantic() const override { return subject().pedantic; }
  void Fail(const std::string& reason, Where where) override {
    Object(pedantic() ? absl::StrCat(where.file_name(), ":", where.line(), ": ", reason) : reason);
  }
  void Object(const std::string& reason) override {
    const bool alone = case_.sides == Sides::kOne;
    Rule(Verdict::kFailed,
         alone ? reason : absl::StrCat("at ", SideName(case_.sides, index_), ", ", reason));
  }
  void Skip(const std::string& reason) override { Rule(Verdict::kSkipped, reason); }

  // Has no timeout: the supervisor enforces it.
  void Await(const char* what, absl::FunctionRef<bool()> condition, Where) override {
    own_.awaited.store(what, std::memory_order_relaxed);
    for (int64_t polls = 0; !condition(); ++polls) {
      own_.awaited.store(what, std::memory_order_relaxed);
      polls < kEagerPolls ? std::this_thread::yield() : std::this_thread::sleep_for(kNap);
    }
    own_.awaited.store(nullptr, std::memory_order_relaxed);
  }

  void Overhear(nccl::LogLevel level, const char* text) override {
    if (level == nccl::LogLevel::kWarn) std::fprintf(stderr, "WARN %s\n", text);
    if (level == nccl::LogLevel::kInfo) std::fprintf(stderr, "INFO %s\n", text);
  }

 private:
  void Rule(Verdict verdict, std::string_view reason) {
    if (!board_.claimed.exchange(true)) {
      board_.verdict = verdict;
      board_.reason.Set(reason);
      board_.ruled = true;
    }
    while (true) pause();
  }

  void Signal(int signal, Whereabouts::State effect) {
    // After the peer has exited, its pid may have been reused.
    if (other_.state != Whereabouts::State::kGone) kill(other_.process, signal);
    AwaitOther(effect);
  }

  void AwaitOther(Whereabouts::State state) {
    while (other_.state != state) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  const Case& case_;
  const size_t index_;
  Board& board_;
  Whereabouts& own_;
  Whereabouts& other_;
  Users users_;
};

void SetLimits() {
  const rlimit none{};
  setrlimit(RLIMIT_CORE, &none);
  // As NCCL does.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace

void PlaySide(const Case& played, size_t index, const Subject& subject, Board& board,
              driver::Line& line) {
  SetLimits();
  // Unbuffered, so that a crash loses none of the plugin's output.
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  SideProcess side(played, index, subject, board, line);
  Referee::Appoint(side);
  side.Play();
  std::abort();
}

}  // namespace weft::check
