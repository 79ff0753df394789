#include "tests/sim/virtual_time.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <rdma/fabric.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>

#include "core/check.h"
#include "tests/sim/scheduler.h"

// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier)
extern "C" [[gnu::weak]] void __sanitizer_set_death_callback(void (*)());

namespace weft::sim {
namespace {

const char* GetEnv(const char* name, const char* default_value) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): between runs
  return value != nullptr ? value : default_value;
}

std::optional<uint64_t> EnvNumber(const char* name) {
  const char* text = GetEnv(name, nullptr);
  return text != nullptr ? std::optional<uint64_t>(std::stoull(text)) : std::nullopt;
}

// libfabric reads clocks as it initializes, which would make a process's first run differ.
bool StartLibfabric() {
  void* library = dlopen(GetEnv("WEFT_LIBFABRIC", "libfabric.so.1"), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return false;
  const auto get = reinterpret_cast<decltype(&fi_getinfo)>(dlsym(library, "fi_getinfo"));
  const auto release = reinterpret_cast<decltype(&fi_freeinfo)>(dlsym(library, "fi_freeinfo"));
  fi_info* entries = nullptr;
  const int code = get(FI_VERSION(1, 17), nullptr, nullptr, 0, nullptr, &entries);
  release(entries);
  return code == 0;
}

// While this object lives, a crash prints the command that replays the run.
class ReplayNotice : NonMovable {
 public:
  explicit ReplayNotice(uint64_t seed) {
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    Text() = "Seed " + std::to_string(seed) + " failed. To replay it:\n  ./dev bazel test " +
             GetEnv("TEST_TARGET", "TARGET") + " --test_filter=" + test.test_suite_name() + "." +
             test.name() + " --test_env=SIM_SEEDS=1 --test_env=SIM_SEED=" + std::to_string(seed) +
             "\n";
    if (__sanitizer_set_death_callback != nullptr) __sanitizer_set_death_callback(&Print);
    struct sigaction action{};
    action.sa_sigaction = &OnSignal;
    action.sa_flags = SA_SIGINFO;
    for (size_t i = 0; i < kSignals.size(); ++i)
      sigaction(kSignals[i], &action, &PreviousHandlers()[i]);
  }

  ~ReplayNotice() {
    RestoreHandlers();
    Text().clear();
  }

  // Prints only once, however many ways the run fails.
  static void Print() {
    if (write(STDERR_FILENO, Text().data(), Text().size()) >= 0) Text().clear();
  }

 private:
  // Bazel ends a test that is out of time with SIGTERM.
  static constexpr std::array kSignals = {SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTERM};

  static std::string& Text() {
    static std::string text;
    return text;
  }

  static std::array<struct sigaction, kSignals.size()>& PreviousHandlers() {
    static std::array<struct sigaction, kSignals.size()> previous{};
    return previous;
  }

  static void RestoreHandlers() {
    for (size_t i = 0; i < kSignals.size(); ++i)
      sigaction(kSignals[i], &PreviousHandlers()[i], nullptr);
  }

  static void OnSignal(int signal, siginfo_t* cause, void*) {
    Print();
    RestoreHandlers();
    // A fault happens again on return, and so reaches a sanitizer with its address.
    if (cause->si_code <= 0) raise(signal);
  }
};

int FailureCount() {
  const auto& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  int failures = 0;
  for (int i = 0; i < result.total_part_count(); ++i) {
    if (result.GetTestPartResult(i).failed()) ++failures;
  }
  return failures;
}

}  // namespace

uint64_t RunSeed(uint64_t seed, const RunOptions& options, const std::function<void()>& scenario) {
  static const bool kStarted = StartLibfabric();
  Check(kStarted, "libfabric finds the simulated provider, as sim_environment() arranges");
  const ReplayNotice notice(seed);
  const int failures = FailureCount();
  Control& simulator = Simulator();
  EXPECT_EQ(simulator.OpenObjects(), 0U) << "a run replays only if it starts with nothing open";
  simulator.Reset(seed, options.faults);
  try {
    const Scheduler scheduler(seed, options.step, options.limit);
    scenario();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  simulator.CloseAbandonedEndpoints();
  for (const std::string& violation : simulator.TakeViolations()) ADD_FAILURE() << violation;
  EXPECT_EQ(simulator.OpenObjects(), 0U) << "the scenario left objects open";
  if (FailureCount() != failures) ReplayNotice::Print();
  const uint64_t hash = simulator.TraceHash();
  if (const char* path = GetEnv("SIM_HASH_FILE", nullptr)) {
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    std::ofstream(path, std::ios::app) << test.name() << ' ' << seed << ' ' << hash << '\n';
  }
  return hash;
}

void ForEachSeed(uint64_t count, const RunOptions& options,
                 const std::function<void(uint64_t seed)>& scenario) {
  const std::optional<uint64_t> named = EnvNumber("SIM_SEED");
  const uint64_t runs = EnvNumber("SIM_SEEDS").value_or(named ? 1 : count);
  for (uint64_t run = 0; run < runs && !testing::Test::HasFailure(); ++run) {
    const uint64_t seed = named.value_or(1) + run;
    RunSeed(seed, options, [&] { scenario(seed); });
  }
}

}  // namespace weft::sim
