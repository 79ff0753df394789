// What the progress thread does, and does not do, while NCCL makes no call.

#include "tests/rdma/traffic.h"

namespace weft::test::traffic {
namespace {

TEST(ProgressThread, RarelyPollsAnIdleRankBesideOneThatWaits) {
  SimulateEachProtocol([] {
    Host waiting({0});
    Host quiet({2});
    const Connection own(waiting, waiting, kSmall);
    const Connection idle(quiet, quiet, kSmall);
    own.receiver->Post(0, kSmall);
    LetSettle();
    const std::array before = {Simulator().PollsOf(0), Simulator().PollsOf(2)};
    std::this_thread::sleep_for(seconds(1));
    const uint64_t of_quiet = Simulator().PollsOf(2) - before[1];
    EXPECT_GT(Simulator().PollsOf(0) - before[0], 20 * of_quiet);
    EXPECT_GE(of_quiet, 10U);
  });
}

// On verbs a write completes locally before it lands, and an endpoint reset must not lose it.
TEST(ProgressThread, ResetsAnEndpointWithoutLosingAWriteThatIsSlowToLand) {
  const ScopedEnv standby("WEFT_STANDBY", "0");
  Simulate([] {
    Host alice({0});
    Host bob({2});
    constexpr size_t kMessages = 8;
    const Connection connection(alice, bob, kMessages * kLarge);
    for (uint64_t round = 1; round <= 100; ++round) {
      Simulator().SetFaults({.delay = 1, .max_delay_polls = 120, .failure = 0.1});
      std::vector<std::pair<void*, void*>> requests;
      for (size_t at = 0; at < kMessages * kLarge; at += kLarge) {
        requests.emplace_back(connection.sender->Send(at, kLarge, round),
                              connection.receiver->Post(at, kLarge));
      }
      std::this_thread::sleep_for(milliseconds(300));
      for (const auto& [send, receive] : requests) {
        ASSERT_EQ(AwaitResult(*connection.sender, send), Result::kSuccess);
        ASSERT_EQ(AwaitResult(*connection.receiver, receive), Result::kSuccess);
      }
      EXPECT_TRUE(connection.receiver->HasPattern(0, kLarge, round));
    }
    Simulator().SetFaults({});
  });
}

TEST(ProgressThread, OnVerbsAWriteLostInAnEndpointResetIsDetectedThoughItsSenderHasLongBeenIdle) {
  if (SimModelName() != "verbs") GTEST_SKIP() << "elsewhere a write that is done has landed";
  const ScopedEnv standby("WEFT_STANDBY", "0");
  const auto scenario = [] {
    Host alice({0});
    Host bob({2});
    Host carol({4});
    const Connection failing(alice, bob, kLarge);
    const Connection idle(carol, bob, kLarge);
    ASSERT_TRUE(idle.TryTransfer(kLarge));
    void* receive = idle.receiver->Post(0, kLarge);
    failing.receiver->Post(0, kLarge);
    LetSettle();
    // The write completes on arrival, and then takes forever to land.
    void* send = idle.sender->Send(0, kLarge, 1);
    Simulator().SetFaults({.delay = 1, .max_delay_polls = 1U << 30, .busy = 0});
    ASSERT_EQ(AwaitResult(*idle.sender, send), Result::kSuccess);
    Simulator().SetFaults(sim::kNoFaults);
    LetSettle();

    const uint64_t opened = Simulator().CountersOf(2).endpoints_opened;
    Simulator().SetPath(0, 2, PathState::kBrokenForWrites);
    failing.sender->Send(0, kLarge, 1);
    SecondsUntil([&] { return Simulator().CountersOf(2).endpoints_opened != opened; });
    Simulator().SetPath(0, 2, PathState::kOpen);
    EXPECT_EQ(AwaitResult(*idle.receiver, receive), Result::kRemoteError);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("a write that it reports as done never came"));
    idle.receiver->Close();
    TakeWarnings();
  };
  Simulate(scenario, sim::kNoFaults);
}

TEST(ProgressThread, OnVerbsAnEndpointResetWaitsLongerForAPeerThatHasNotPaused) {
  const ScopedEnv standby("WEFT_STANDBY", "0");
  Simulate([] {
    Host alice({0});
    Host bob({2});
    Host carol({4});
    const Connection failing(alice, bob, kLarge);
    const Connection healthy(carol, bob, kLarge);
    for (const Connection* connection : {&failing, &healthy}) connection->receiver->Post(0, kLarge);
    LetSettle();
    const ScopedRankFault scoped_fault(carol, RankFault::kFrozen);
    const uint64_t opened = Simulator().CountersOf(2).endpoints_opened;
    Simulator().SetPath(0, 2, PathState::kBrokenForWrites);
    failing.sender->Send(0, kLarge, 1);
    const double waited =
        SecondsUntil([&] { return Simulator().CountersOf(2).endpoints_opened != opened; });
    Simulator().SetPath(0, 2, PathState::kOpen);
    EXPECT_NEAR(waited, SimModelName() == "verbs" ? 0.9 : 0.3, 0.1);
  });
}

}  // namespace
}  // namespace weft::test::traffic
