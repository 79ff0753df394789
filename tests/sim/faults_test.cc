// What each fault does to a transfer.

#include <algorithm>

#include "tests/sim/endpoint_pair.h"

namespace weft::sim {
namespace {

constexpr Faults kLateWrites = {.delay = 0, .busy = 0, .late_write = 1, .max_late_write_delay = {}};

class FaultInjection : public testing::Test, public EndpointPair {};

TEST_F(FaultInjection, AFailedWriteMayHaveLandedAndARefusedOneHasNot) {
  Simulator().SetFaults({.busy = 1});
  EXPECT_EQ(alice.Write(to_bob, 1, bob.RemoteAddress(0), bob.key()), -FI_EAGAIN);
  Simulator().SetFaults({.busy = 0, .failure = 1, .late_write = 0});
  alice.memory[0] = kMark;
  for (size_t i = 1; i <= 40; ++i) {
    EXPECT_EQ(WriteAndAwait(1, bob.RemoteAddress(i), bob.key()), FI_EIO);
  }
  const auto landed = std::ranges::count(bob.memory, kMark);
  EXPECT_TRUE(landed > 0 && landed < 40 && bob.memory[0] != kMark) << landed;
}

TEST_F(FaultInjection, ASilentPathHoldsAWriteUntilItHealsAndABrokenOneFailsIt) {
  alice.memory[0] = kMark;
  Simulator().SetPath(1, 0, PathState::kSilent);
  EXPECT_EQ(WriteAndAwait(1, bob.RemoteAddress(0), bob.key()), -1);
  EXPECT_NE(bob.memory[0], kMark);
  Simulator().SetPath(0, 1, PathState::kOpen);
  EXPECT_EQ(AwaitResult(), 0);
  EXPECT_EQ(bob.memory[0], kMark);
  Simulator().SetPath(0, 1, PathState::kBroken);
  EXPECT_GT(WriteAndAwait(1, bob.RemoteAddress(1), bob.key()), 0);
  EXPECT_NE(bob.memory[1], kMark);
}

TEST_F(FaultInjection, ClosingTheTargetStopsAWriteThatIsStuck) {
  alice.memory[0] = kMark;
  Simulator().SetPath(0, 1, PathState::kSilent);
  EXPECT_EQ(WriteAndAwait(1, bob.RemoteAddress(0), bob.key()), -1);
  bob.Close();
  Simulator().SetPath(0, 1, PathState::kOpen);
  EXPECT_EQ(AwaitResult(), FI_ENOTCONN);
  EXPECT_NE(bob.memory[0], kMark);
}

TEST_F(FaultInjection, AStuckWriteMayOutliveItsSource) {
  Simulator().SetFaults(kLateWrites);
  alice.memory[0] = kMark;
  Simulator().SetPath(0, 1, PathState::kSilent);
  EXPECT_EQ(WriteAndAwait(1, bob.RemoteAddress(0), bob.key()), -1);
  alice.Close();
  alice.memory[0] = {};
  Simulator().SetPath(0, 1, PathState::kOpen);
  EXPECT_EQ(AwaitResult(), -1);
  EXPECT_EQ(bob.memory[0], kMark);
}

TEST(LateWrites, AWriteThatABrokenPathFailedLandsWhenItHealsUnlessItsTargetHasClosed) {
  for (const bool target_closed : {false, true}) {
    EndpointPair pair({}, kLateWrites);
    pair.alice.memory[0] = kMark;
    Simulator().SetPath(0, 1, PathState::kBroken);
    const int error = pair.WriteAndAwait(1, pair.bob.RemoteAddress(0), pair.bob.key());
    EXPECT_TRUE(error > 0 && error != FI_ENOTCONN) << error;
    EXPECT_NE(pair.bob.memory[0], kMark);
    pair.alice.memory[0] = {};
    if (target_closed) pair.bob.Close();
    Simulator().SetPath(0, 1, PathState::kOpen);
    EXPECT_EQ(pair.AwaitResult(), -1);
    EXPECT_EQ(pair.bob.memory[0] != kMark, target_closed);
  }
}

TEST_F(FaultInjection, AWriteThatFailsAtRandomMayLandLateToo) {
  Faults faults = kLateWrites;
  faults.failure = 1;
  Simulator().SetFaults(faults);
  alice.memory[0] = kMark;
  for (size_t i = 0; i < 40; ++i) {
    EXPECT_EQ(WriteAndAwait(1, bob.RemoteAddress(i), bob.key()), FI_EIO);
  }
  EXPECT_EQ(std::ranges::count(bob.memory, kMark), 40);
}

TEST_F(FaultInjection, APathCanFailWritesAlone) {
  Simulator().SetPath(0, 1, PathState::kBrokenForWrites);
  EXPECT_GT(WriteAndAwait(1, bob.RemoteAddress(0), bob.key()), 0);
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  EXPECT_EQ(AwaitResult(), 0);
}

TEST_F(FaultInjection, ACorruptionFlipsOneByteOfTheFirstTransferThatItFits) {
  Simulator().Corrupt({0, Corruption::Kind::kWrite, 7});
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  EXPECT_EQ(AwaitResult(), 0);
  EXPECT_EQ(WriteAndAwait(7, bob.RemoteAddress(100), bob.key()), 0);
  EXPECT_EQ(WriteAndAwait(8, bob.RemoteAddress(200), bob.key()), 0);
  EXPECT_EQ(WriteAndAwait(8, bob.RemoteAddress(300), bob.key()), 0);
  EXPECT_EQ(std::ranges::count(bob.memory, std::byte{0xff}), 1);
  EXPECT_EQ(bob.memory[207], std::byte{0xff});
  EXPECT_EQ(alice.memory[7], std::byte{0});
}

TEST_F(FaultInjection, AKilledPeerSeemsToHaveClosed) {
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  Simulator().Kill(1);
  EXPECT_EQ(AwaitResult(), FI_ENOTCONN);
  EXPECT_TRUE(bob_completions.empty());
  EXPECT_EQ(alice.Send(to_bob, 0, 8), IsModel("verbs") ? -FI_EAGAIN : 0);
}

TEST_F(FaultInjection, ASmallSendOvertakesTheBacklogOfAnotherEndpoint) {
  TestEndpoint neighbour;
  const fi_addr_t from_neighbour = neighbour.InsertAddress(*bob.endpoint);
  // At this rate the write takes a minute.
  Simulator().SetRate(0, 1000);
  ASSERT_EQ(alice.Write(to_bob, 60'000, bob.RemoteAddress(0), bob.key()), 0);
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(RetryOnEagain([&] { return neighbour.Send(from_neighbour, 0, 0); }), 0);
  EXPECT_EQ(AwaitResult(), -1);
  EXPECT_EQ(bob_completions.size(), 1U);
}

}  // namespace
}  // namespace weft::sim
