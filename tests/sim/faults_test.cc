// What each fault does to a transfer.

#include <algorithm>

#include "tests/sim/two_ports.h"

namespace weft::sim {
namespace {

constexpr Faults kLingering = {.delay = 0, .busy = 0, .linger = 1, .longest_linger = {}};

class Mishaps : public testing::Test, public TwoPorts {};

TEST_F(Mishaps, AFailedWriteMayHaveLandedAndARefusedOneHasNot) {
  Simulator().SetFaults({.busy = 1});
  EXPECT_EQ(alice.Write(to_bob, 1, bob.RemoteAddress(0), bob.key()), -FI_EAGAIN);
  Simulator().SetFaults({.busy = 0, .failure = 1, .linger = 0});
  alice.memory[0] = kMark;
  for (size_t i = 1; i <= 40; ++i) {
    EXPECT_EQ(OutcomeOfWrite(1, bob.RemoteAddress(i), bob.key()), FI_EIO);
  }
  const auto landed = std::ranges::count(bob.memory, kMark);
  EXPECT_TRUE(landed > 0 && landed < 40 && bob.memory[0] != kMark) << landed;
}

TEST_F(Mishaps, ASilentPathHoldsAWriteUntilItHealsAndABrokenOneFailsIt) {
  alice.memory[0] = kMark;
  Simulator().SetPath(1, 0, PathState::kSilent);
  EXPECT_EQ(OutcomeOfWrite(1, bob.RemoteAddress(0), bob.key()), -1);
  EXPECT_NE(bob.memory[0], kMark);
  Simulator().SetPath(0, 1, PathState::kOpen);
  EXPECT_EQ(Outcome(), 0);
  EXPECT_EQ(bob.memory[0], kMark);
  Simulator().SetPath(0, 1, PathState::kBroken);
  EXPECT_GT(OutcomeOfWrite(1, bob.RemoteAddress(1), bob.key()), 0);
  EXPECT_NE(bob.memory[1], kMark);
}

TEST_F(Mishaps, ClosingTheTargetFencesAWriteThatIsStuck) {
  alice.memory[0] = kMark;
  Simulator().SetPath(0, 1, PathState::kSilent);
  EXPECT_EQ(OutcomeOfWrite(1, bob.RemoteAddress(0), bob.key()), -1);
  bob.Shut();
  Simulator().SetPath(0, 1, PathState::kOpen);
  EXPECT_EQ(Outcome(), FI_ENOTCONN);
  EXPECT_NE(bob.memory[0], kMark);
}

TEST_F(Mishaps, AStuckWriteMayOutliveItsSource) {
  Simulator().SetFaults(kLingering);
  alice.memory[0] = kMark;
  Simulator().SetPath(0, 1, PathState::kSilent);
  EXPECT_EQ(OutcomeOfWrite(1, bob.RemoteAddress(0), bob.key()), -1);
  alice.Shut();
  alice.memory[0] = {};
  Simulator().SetPath(0, 1, PathState::kOpen);
  EXPECT_EQ(Outcome(), -1);
  EXPECT_EQ(bob.memory[0], kMark);
}

TEST(Lingering, AWriteThatABrokenPathFailedLandsWhenItHealsUnlessItsTargetHasClosed) {
  for (const bool fenced : {false, true}) {
    TwoPorts ports({}, kLingering);
    ports.alice.memory[0] = kMark;
    Simulator().SetPath(0, 1, PathState::kBroken);
    const int error = ports.OutcomeOfWrite(1, ports.bob.RemoteAddress(0), ports.bob.key());
    EXPECT_TRUE(error > 0 && error != FI_ENOTCONN) << error;
    EXPECT_NE(ports.bob.memory[0], kMark);
    ports.alice.memory[0] = {};
    if (fenced) ports.bob.Shut();
    Simulator().SetPath(0, 1, PathState::kOpen);
    EXPECT_EQ(ports.Outcome(), -1);
    EXPECT_EQ(ports.bob.memory[0] != kMark, fenced);
  }
}

TEST_F(Mishaps, AWriteThatFailsByChanceMayLingerToo) {
  Faults faults = kLingering;
  faults.failure = 1;
  Simulator().SetFaults(faults);
  alice.memory[0] = kMark;
  for (size_t i = 0; i < 40; ++i) {
    EXPECT_EQ(OutcomeOfWrite(1, bob.RemoteAddress(i), bob.key()), FI_EIO);
  }
  EXPECT_EQ(std::ranges::count(bob.memory, kMark), 40);
}

TEST_F(Mishaps, APathCanFailWritesAlone) {
  Simulator().SetPath(0, 1, PathState::kBrokenForWrites);
  EXPECT_GT(OutcomeOfWrite(1, bob.RemoteAddress(0), bob.key()), 0);
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  EXPECT_EQ(Outcome(), 0);
}

TEST_F(Mishaps, ACorruptionFlipsOneByteOfTheFirstTransferThatItFits) {
  Simulator().Corrupt({0, Corruption::Of::kWrite, 7});
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  EXPECT_EQ(Outcome(), 0);
  EXPECT_EQ(OutcomeOfWrite(7, bob.RemoteAddress(100), bob.key()), 0);
  EXPECT_EQ(OutcomeOfWrite(8, bob.RemoteAddress(200), bob.key()), 0);
  EXPECT_EQ(OutcomeOfWrite(8, bob.RemoteAddress(300), bob.key()), 0);
  EXPECT_EQ(std::ranges::count(bob.memory, std::byte{0xff}), 1);
  EXPECT_EQ(bob.memory[207], std::byte{0xff});
  EXPECT_EQ(alice.memory[7], std::byte{0});
}

TEST_F(Mishaps, AKilledPeerSeemsToHaveClosed) {
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  Simulator().Kill(1);
  EXPECT_EQ(Outcome(), FI_ENOTCONN);
  EXPECT_TRUE(at_bob.empty());
  EXPECT_EQ(alice.Send(to_bob, 0, 8), Plays("verbs") ? -FI_EAGAIN : 0);
}

TEST_F(Mishaps, ASmallSendOvertakesTheBacklogOfAnotherEndpoint) {
  Port neighbour;
  const fi_addr_t from_neighbour = neighbour.Insert(*bob.endpoint);
  // At this rate the write takes a minute.
  Simulator().SetRate(0, 1000);
  ASSERT_EQ(alice.Write(to_bob, 60'000, bob.RemoteAddress(0), bob.key()), 0);
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(Insist([&] { return neighbour.Send(from_neighbour, 0, 0); }), 0);
  EXPECT_EQ(Outcome(), -1);
  EXPECT_EQ(at_bob.size(), 1U);
}

}  // namespace
}  // namespace weft::sim
