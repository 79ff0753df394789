// When closing an endpoint blocks, and when it crashes.

#include <array>
#include <thread>

#include "tests/sim/with_hazards.h"
#include "tests/support/process.h"

namespace weft::sim {
namespace {

using std::chrono::seconds;

void StartWriteOnSilentPath(EndpointPair& pair) {
  Simulator().SetPath(0, 1, PathState::kSilent);
  EXPECT_EQ(pair.WriteAndAwait(8, pair.bob.RemoteAddress(0), pair.bob.key()), -1);
}

TEST(BlockingClose, WaitsForTheNicOnEfaUpTo24AndThreeSecondsOnCxi) {
  for (const Release release : {Release{1, 22}, Release{2, 4}, Release{2, 5}}) {
    WithHazards({Hazard::kBlockingClose}, release, [&](EndpointPair& pair) {
      Simulator().SetLimits({.nic_timeout = seconds(20)});
      const int64_t taken = SecondsOf([&] {
        StartWriteOnSilentPath(pair);
        pair.alice.Close();
      });
      const bool waits_for_nic = IsEfaWithProtocols() && release.minor != 5;
      EXPECT_EQ(taken, waits_for_nic ? 20 : (IsModel("cxi") ? 3 : 0));
      EXPECT_EQ(SecondsOf([&] { pair.bob.Close(); }), 0);
    });
  }
}

TEST(BlockingClose, HoldsEfasDomainUntilThePathHeals) {
  if (!IsModel("efa")) GTEST_SKIP() << "only efa's does";
  WithHazards({Hazard::kBlockingClose}, {1, 22}, [](EndpointPair& pair) {
    StartWriteOnSilentPath(pair);
    std::thread closer([&] { pair.alice.endpoint.reset(); });
    std::thread healer([] {
      std::this_thread::sleep_for(seconds(8));
      Simulator().SetPath(0, 1, PathState::kOpen);
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    EXPECT_EQ(SecondsOf([&] { pair.bob.Poll(); }), 0);
    EXPECT_EQ(SecondsOf([&] { pair.alice.Poll(); }), 7);
    closer.join();
    healer.join();
  });
}

TEST(UnsafeClose, CrashesEfaUpTo20UnderAMessageWhoseSenderHasDied) {
  if (!IsEfaWithProtocols()) GTEST_SKIP() << "only efa's does";
  constexpr size_t kSize = 60'000;
  for (const Release release : {Release{1, 22}, Release{2, 0}, Release{2, 1}}) {
    for (const bool removes_address : {false, true}) {
      WithHazards({Hazard::kUnsafeClose}, release, [&](EndpointPair& pair) {
        Simulator().SetFaults({.delay = 1, .max_delay_polls = 0, .busy = 0});
        ASSERT_EQ(pair.bob.Receive(0, kSize), 0);
        ASSERT_EQ(pair.alice.Send(pair.to_bob, 0, kSize), 0);
        // Its first packet arrives.
        pair.bob.Poll();
        Simulator().Kill(0);
        pair.Drain();
        EXPECT_TRUE(pair.bob_completions.empty());
        if (removes_address) fi_av_remove(pair.bob.av.get(), &pair.to_alice, 1, 0);
        pair.bob.Close();
        EXPECT_TRUE(ViolatedIf(release.minor != 1 && !removes_address, "half-received"));
      });
    }
  }
}

TEST(UnsafeClose, CrashesEfaWithAMessageLeftFromARemovedPeer) {
  if (!IsEfaWithProtocols()) GTEST_SKIP() << "only efa's does";
  WithHazards({Hazard::kUnsafeClose}, {2, 6}, [](EndpointPair& pair) {
    ASSERT_EQ(pair.alice.Send(pair.to_bob, 0, 8), 0);
    EXPECT_EQ(pair.AwaitResult(), 0);
    EXPECT_EQ(fi_av_remove(pair.bob.av.get(), &pair.to_alice, 1, 0), 0);
    pair.bob.Close();
    EXPECT_TRUE(Violated("released twice"));
  });
}

TEST(RemovingAnAddress, DropsEfasOperationsThoughTheyLandWhileTheirSourceIsRegistered) {
  if (!IsEfaWithProtocols()) GTEST_SKIP() << "only efa's does";
  for (const bool deregisters : {false, true}) {
    WithHazards({}, {2, 6}, [&](EndpointPair& pair) {
      pair.alice.memory[0] = kMark;
      StartWriteOnSilentPath(pair);
      EXPECT_EQ(fi_av_remove(pair.alice.av.get(), &pair.to_bob, 1, 0), 0);
      if (deregisters) pair.alice.mr.reset();
      Simulator().SetPath(0, 1, PathState::kOpen);
      pair.Drain();
      EXPECT_TRUE(pair.alice_completions.empty());
      EXPECT_EQ(pair.bob.memory[0] != kMark, deregisters);
    });
  }
}

TEST(RemovingAnAddress, MakesEfaIgnoreThatPeersMessages) {
  WithHazards({}, {2, 6}, [](EndpointPair& pair) {
    ASSERT_EQ(pair.bob.Receive(0, 8), 0);
    EXPECT_EQ(fi_av_remove(pair.bob.av.get(), &pair.to_alice, 1, 0), 0);
    ASSERT_EQ(pair.alice.Send(pair.to_bob, 0, 8), 0);
    EXPECT_EQ(pair.AwaitResult(), 0);
    EXPECT_EQ(pair.bob_completions.empty(), IsEfaWithProtocols());
  });
}

TEST(UnsafeClose, CrashesEfaBefore26UnlessAQueuePairsNewerAddressIsRemovedFirst) {
  if (IsModel("cxi") || IsModel("verbs")) GTEST_SKIP() << "only efa's does";
  for (const Release release : {Release{2, 5}, Release{2, 6}}) {
    for (const size_t first : {0U, 1U, 2U}) {
      WithHazards({Hazard::kUnsafeClose}, release, [&](EndpointPair& pair) {
        std::array<fi_addr_t, 2> indices{};
        // Each of the two endpoints closes at once.
        for (fi_addr_t& index : indices) index = pair.alice.InsertAddress(*pair.bob.OpenEndpoint());
        if (first < indices.size()) fi_av_remove(pair.alice.av.get(), &indices[first], 1, 0);
        pair.alice.Close();
        pair.alice.av.reset();
        EXPECT_TRUE(ViolatedIf(release.minor == 5 && first != 1, "older address"));
      });
    }
  }
}

TEST(UnsafeClose, CrashesEfaBefore22WhenTheNicGivesUpOnARemovedPeer) {
  if (!IsEfaWithProtocols()) GTEST_SKIP() << "only efa's does";
  for (const Release release : {Release{2, 1}, Release{2, 2}}) {
    WithHazards({Hazard::kBlockingClose, Hazard::kUnsafeClose}, release, [&](EndpointPair& pair) {
      StartWriteOnSilentPath(pair);
      EXPECT_EQ(fi_av_remove(pair.alice.av.get(), &pair.to_bob, 1, 0), 0);
      pair.alice.Close();
      EXPECT_TRUE(ViolatedIf(release.minor == 1, "gives up on a packet"));
    });
  }
}

TEST(AbandonedEndpoint, IsClosedOnlyIfEfaCouldNotCloseItSafely) {
  if (!IsModel("efa")) GTEST_SKIP() << "only efa has them";
  for (const Release release : {Release{2, 1}, Release{2, 2}}) {
    for (const bool busy : {false, true}) {
      WithHazards({}, release, [&](EndpointPair& pair) {
        TestEndpoint& alice = pair.alice;
        if (busy) StartWriteOnSilentPath(pair);
        EXPECT_EQ(fi_av_remove(alice.av.get(), &pair.to_bob, 1, 0), 0);
        alice.mr.reset();
        const size_t before = Simulator().OpenObjects();
        Simulator().CloseAbandonedEndpoints();
        const size_t closed = before - Simulator().OpenObjects();
        EXPECT_EQ(closed, busy && release.minor == 1 ? 5U : 0U);
        if (closed == 0) return;
        std::ignore = std::tuple(alice.endpoint.release(), alice.av.release(), alice.cq.release(),
                                 alice.domain.release(), alice.fabric.release());
      });
    }
  }
}

TEST(UnsafeClose, CrashesEfaDirect23And24WithAnErrorHalfRead) {
  for (const Release release : {Release{2, 2}, Release{2, 3}, Release{2, 4}, Release{2, 5}}) {
    for (const bool reads_error : {false, true}) {
      WithHazards({Hazard::kUnsafeClose}, release, [&](EndpointPair& pair) {
        Simulator().SetPath(0, 1, PathState::kBroken);
        ASSERT_EQ(pair.alice.Send(pair.to_bob, 0, 8), 0);
        fi_cq_data_entry entry{};
        EXPECT_EQ(fi_cq_read(pair.alice.cq.get(), &entry, 1), -FI_EAVAIL);
        if (reads_error) pair.Drain();
        pair.alice.Close();
        const bool is_affected =
            IsModel("efa-direct") && (release.minor == 3 || release.minor == 4);
        EXPECT_TRUE(ViolatedIf(is_affected && !reads_error, "half read"));
      });
    }
  }
}

// Sends messages that reach Bob, who does not poll.
void SendUnread(EndpointPair& pair, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    ASSERT_EQ(pair.bob.Receive(0, 8), 0);
    ASSERT_EQ(pair.alice.Send(pair.to_bob, 0, 8), 0);
    ASSERT_TRUE(pair.alice.Poll());
  }
}

TEST(UnsafeClose, CrashesVerbsWithCompletionsUnreadUnlessItsReceiveQueueIsShared) {
  for (const bool shared : {false, true}) {
    const test::ScopedEnv srx("FI_OFI_RXM_USE_SRX", shared ? "1" : "0");
    for (const bool polls : {false, true}) {
      WithHazards({Hazard::kUnsafeClose}, {2, 6}, [&](EndpointPair& pair) {
        const bool crashes = IsModel("verbs") && !shared && !polls;
        SendUnread(pair, 2);
        if (polls) pair.bob.Poll();
        EXPECT_EQ(fi_av_remove(pair.bob.av.get(), &pair.to_alice, 1, 0), 0);
        EXPECT_TRUE(ViolatedIf(crashes, "an address is removed with completions unread"));
        pair.bob.Close();
        EXPECT_TRUE(ViolatedIf(crashes, "an endpoint closes with completions unread"));
      });
    }
  }
}

TEST(UnsafeDisconnect, CrashesVerbsIfMoreThanABatchIsUnread) {
  for (const size_t count : {32U, 33U}) {
    WithHazards({Hazard::kUnsafeDisconnect}, {2, 6}, [&](EndpointPair& pair) {
      SendUnread(pair, count);
      pair.alice.Close();
      pair.bob.Poll();
      EXPECT_TRUE(ViolatedIf(IsModel("verbs") && count == 33, "a peer disconnects"));
    });
  }
}

}  // namespace
}  // namespace weft::sim
