#include <array>
#include <chrono>
#include <thread>

#include "core/env_injector.h"
#include "gtest/gtest.h"
#include "runtime/runtime.h"
#include "tests/sim/virtual_time.h"
#include "tests/support/must.h"

namespace weft {
namespace {

using sim::Simulator;
using std::chrono::milliseconds;
using std::chrono::seconds;
using test::Must;

constexpr int kExpiringNic = 0;
constexpr int kOtherNic = 2;

// Leaves two workers: one that is unused and will expire, and one that a listener keeps open.
void ConnectAndClose(Runtime& runtime) {
  std::array<std::byte, control::kHandleSize> handle{};
  Listener& listener =
      *Must(runtime.Listen({WorkerKey::Kind::kCommunicator, 1}, {}, kOtherNic, handle));
  Comm* sender = nullptr;
  Comm* receiver = nullptr;
  while (sender == nullptr || receiver == nullptr) {
    if (sender == nullptr) {
      sender = Must(runtime.Connect({WorkerKey::Kind::kThread, 2}, {}, kExpiringNic, handle));
    }
    if (receiver == nullptr) receiver = Must(listener.manager.Accept(listener));
  }
  runtime.Close(*sender);
  runtime.Close(*receiver);
}

TEST(BackgroundProgress, KeepsPollingWhileAnExpiredWorkerIsSlowToClose) {
  // Static, because the process's environment may point into the injector's storage.
  static Log log;
  static EnvInjector injector(log);
  sim::RunSeed(1, {.faults = sim::kNoFaults}, [] {
    Simulator().SetHazard(sim::Hazard::kBlockingClose, true);
    const auto runtime = Must(Runtime::Create(EnvInjector::UserEnvironment(), injector, log));
    ConnectAndClose(*runtime);
    std::this_thread::sleep_for(milliseconds(500));

    // The worker's disconnect now stays outstanding, for which fi_close waits 3 s.
    Simulator().SetPath(kExpiringNic, kOtherNic, sim::PathState::kSilent);
    const size_t of_both_workers = Simulator().OpenObjects();
    const Instant start = Clock::now();
    while (Simulator().OpenObjects() > of_both_workers / 2) {
      const uint64_t polls = Simulator().PollsOf(kOtherNic);
      std::this_thread::sleep_for(milliseconds(200));
      ASSERT_GT(Simulator().PollsOf(kOtherNic), polls);
    }
    EXPECT_GT(Clock::now() - start, seconds(3));
    runtime->CloseWorkers({WorkerKey::Kind::kCommunicator, 1});
  });
}

}  // namespace
}  // namespace weft
