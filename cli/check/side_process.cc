#include "cli/check/side_process.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "cli/check/traced_plugin.h"
#include "cli/driver/rank.h"

namespace weft::check {
namespace {

// After this many polls a wait sleeps between polls, so that parallel cases can share a core.
constexpr int kPollsBeforeSleep = 100;
constexpr Duration kPollSleep = std::chrono::microseconds(20);

class SideProcess final : public CaseSide, public FailureHandler {
 public:
  SideProcess(const Case& test_case, size_t index, const PluginUnderTest& target,
              SharedStatus& shared, driver::BootstrapSocket& bootstrap)
      : CaseSide(target, index == 0, bootstrap),
        case_(test_case),
        index_(index),
        shared_(shared),
        own_(shared.sides[index]),
        peer_(shared.sides[1 - index]) {}

  void Run() {
    if (case_.name != kReloadCase) {
      const ScopedCall call(own_, "dlopen");
      dlopen(target().path.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    try {
      case_.body(*this);
      FinalizeRanks();
    } catch (const std::exception& error) {
      FailNoThrow(absl::StrCat("an exception escaped: ", error.what()));
    }
    Exit();
  }

  PluginFacts& facts() override { return shared_.facts; }

  std::unique_ptr<Rank> NewRank(int version) override {
    if (target().make_rank) return target().make_rank(version);
    auto plugin = [&] {
      const ScopedCall call(own_, "dlopen");
      return RequireOk(Plugin::Load(target().path, version));
    }();
    return std::make_unique<Rank>(
        std::make_unique<TracedPlugin>(std::move(plugin), own_, init_refs_), target().device);
  }

  void FreezePeer() override { SignalPeer(SIGSTOP, SideStatus::State::kStopped); }
  void ResumePeer() override { SignalPeer(SIGCONT, SideStatus::State::kRunning); }
  void KillPeer() override {
    peer_.kill_expected = true;
    SignalPeer(SIGKILL, SideStatus::State::kExited);
  }
  void AwaitPeerExit() override { AwaitPeerState(SideStatus::State::kExited); }

  void Exit() override {
    own_.passed = true;
    // Not _exit: the plugin must survive the exit handlers that a real program runs.
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  }

  bool pedantic() const override { return target().pedantic; }
  void Fail(const std::string& reason, SourceLocation where) override {
    FailNoThrow(pedantic() ? absl::StrCat(where.file_name(), ":", where.line(), ": ", reason)
                           : reason);
  }
  void FailNoThrow(const std::string& reason) override {
    const bool one_sided = case_.sides == Sides::kOne;
    SetVerdictAndPause(
        Verdict::kFailed,
        one_sided ? reason : absl::StrCat("at ", SideName(case_.sides, index_), ", ", reason));
  }
  void Skip(const std::string& reason) override { SetVerdictAndPause(Verdict::kSkipped, reason); }

  // Has no timeout: the supervisor enforces it.
  void Await(const char* what, absl::FunctionRef<bool()> condition, SourceLocation) override {
    own_.waiting_for.store(what, std::memory_order_relaxed);
    for (int64_t polls = 0; !condition(); ++polls) {
      own_.waiting_for.store(what, std::memory_order_relaxed);
      polls < kPollsBeforeSleep ? std::this_thread::yield()
                                : std::this_thread::sleep_for(kPollSleep);
    }
    own_.waiting_for.store(nullptr, std::memory_order_relaxed);
  }

  void OnLog(nccl::LogLevel level, const char* text) override {
    if (level == nccl::LogLevel::kWarn) std::fprintf(stderr, "WARN %s\n", text);
    if (level == nccl::LogLevel::kInfo) std::fprintf(stderr, "INFO %s\n", text);
  }

 private:
  void SetVerdictAndPause(Verdict verdict, std::string_view reason) {
    if (!shared_.verdict_claimed.exchange(true)) {
      shared_.verdict = verdict;
      shared_.reason.Set(reason);
      shared_.verdict_ready = true;
    }
    while (true) pause();
  }

  void SignalPeer(int signal, SideStatus::State expected) {
    // After the peer has exited, its pid may have been reused.
    if (peer_.state != SideStatus::State::kExited) kill(peer_.pid, signal);
    AwaitPeerState(expected);
  }

  void AwaitPeerState(SideStatus::State state) {
    while (peer_.state != state) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  const Case& case_;
  const size_t index_;
  SharedStatus& shared_;
  SideStatus& own_;
  SideStatus& peer_;
  InitRefCount init_refs_;
};

}  // namespace

void RunSide(const Case& test_case, size_t index, const PluginUnderTest& target,
             SharedStatus& shared, driver::BootstrapSocket& bootstrap) {
  const rlimit no_core_dump{};
  setrlimit(RLIMIT_CORE, &no_core_dump);
  driver::RaiseOpenFileLimit();
  // Unbuffered, so that a crash loses none of the plugin's output.
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  SideProcess side(test_case, index, target, shared, bootstrap);
  FailureHandler::Install(side);
  side.Run();
  std::abort();
}

}  // namespace weft::check
