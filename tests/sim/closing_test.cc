// When closing an endpoint blocks, and when it crashes.

#include <array>
#include <thread>

#include "tests/sim/in_virtual_time.h"
#include "tests/support/process.h"

namespace weft::sim {
namespace {

using std::chrono::seconds;

void StartWriteOnSilentPath(TwoPorts& ports) {
  Simulator().SetPath(0, 1, PathState::kSilent);
  EXPECT_EQ(ports.OutcomeOfWrite(8, ports.bob.RemoteAddress(0), ports.bob.key()), -1);
}

TEST(BlockingClose, WaitsForTheNicOnEfaUpTo24AndThreeSecondsOnCxi) {
  for (const Release release : {Release{1, 22}, Release{2, 4}, Release{2, 5}}) {
    WithHazards({Hazard::kBlockingClose}, release, [&](TwoPorts& ports) {
      Simulator().SetLimits({.nic_timeout = seconds(20)});
      const int64_t taken = SecondsOf([&] {
        StartWriteOnSilentPath(ports);
        ports.alice.Shut();
      });
      const bool waits_for_nic = PlaysEfaWithProtocols() && release.minor != 5;
      EXPECT_EQ(taken, waits_for_nic ? 20 : (Plays("cxi") ? 3 : 0));
      EXPECT_EQ(SecondsOf([&] { ports.bob.Shut(); }), 0);
    });
  }
}

TEST(BlockingClose, HoldsEfasDomainUntilThePathHeals) {
  if (!Plays("efa")) GTEST_SKIP() << "only efa's does";
  WithHazards({Hazard::kBlockingClose}, {1, 22}, [](TwoPorts& ports) {
    StartWriteOnSilentPath(ports);
    std::thread closer([&] { ports.alice.endpoint.reset(); });
    std::thread healer([] {
      std::this_thread::sleep_for(seconds(8));
      Simulator().SetPath(0, 1, PathState::kOpen);
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    EXPECT_EQ(SecondsOf([&] { ports.bob.Poll(); }), 0);
    EXPECT_EQ(SecondsOf([&] { ports.alice.Poll(); }), 7);
    closer.join();
    healer.join();
  });
}

TEST(UnsafeClose, CrashesEfaUpTo20UnderAMessageWhoseSenderHasDied) {
  if (!PlaysEfaWithProtocols()) GTEST_SKIP() << "only efa's does";
  constexpr size_t kSize = 60'000;
  for (const Release release : {Release{1, 22}, Release{2, 0}, Release{2, 1}}) {
    for (const bool removes_address : {false, true}) {
      WithHazards({Hazard::kUnsafeClose}, release, [&](TwoPorts& ports) {
        Simulator().SetFaults({.delay = 1, .longest_delay_polls = 0, .busy = 0});
        ASSERT_EQ(ports.bob.Receive(0, kSize), 0);
        ASSERT_EQ(ports.alice.Send(ports.to_bob, 0, kSize), 0);
        // Its first packet arrives.
        ports.bob.Poll();
        Simulator().Kill(0);
        ports.Settle();
        EXPECT_TRUE(ports.at_bob.empty());
        if (removes_address) fi_av_remove(ports.bob.addresses.get(), &ports.to_alice, 1, 0);
        ports.bob.Shut();
        EXPECT_TRUE(ViolatedIf(release.minor != 1 && !removes_address, "half-received"));
      });
    }
  }
}

TEST(UnsafeClose, CrashesEfaWithAMessageLeftFromARemovedPeer) {
  if (!PlaysEfaWithProtocols()) GTEST_SKIP() << "only efa's does";
  WithHazards({Hazard::kUnsafeClose}, {2, 6}, [](TwoPorts& ports) {
    ASSERT_EQ(ports.alice.Send(ports.to_bob, 0, 8), 0);
    EXPECT_EQ(ports.Outcome(), 0);
    EXPECT_EQ(fi_av_remove(ports.bob.addresses.get(), &ports.to_alice, 1, 0), 0);
    ports.bob.Shut();
    EXPECT_TRUE(Violated("released twice"));
  });
}

TEST(RemovingAnAddress, DropsEfasOperationsThoughTheyLandWhileTheirSourceIsRegistered) {
  if (!PlaysEfaWithProtocols()) GTEST_SKIP() << "only efa's does";
  for (const bool deregisters : {false, true}) {
    WithHazards({}, {2, 6}, [&](TwoPorts& ports) {
      ports.alice.memory[0] = kMark;
      StartWriteOnSilentPath(ports);
      EXPECT_EQ(fi_av_remove(ports.alice.addresses.get(), &ports.to_bob, 1, 0), 0);
      if (deregisters) ports.alice.region.reset();
      Simulator().SetPath(0, 1, PathState::kOpen);
      ports.Settle();
      EXPECT_TRUE(ports.at_alice.empty());
      EXPECT_EQ(ports.bob.memory[0] != kMark, deregisters);
    });
  }
}

TEST(RemovingAnAddress, MakesEfaIgnoreThatPeersMessages) {
  WithHazards({}, {2, 6}, [](TwoPorts& ports) {
    ASSERT_EQ(ports.bob.Receive(0, 8), 0);
    EXPECT_EQ(fi_av_remove(ports.bob.addresses.get(), &ports.to_alice, 1, 0), 0);
    ASSERT_EQ(ports.alice.Send(ports.to_bob, 0, 8), 0);
    EXPECT_EQ(ports.Outcome(), 0);
    EXPECT_EQ(ports.at_bob.empty(), PlaysEfaWithProtocols());
  });
}

TEST(UnsafeClose, CrashesEfaBefore26UnlessAQueuePairsNewerAddressIsRemovedFirst) {
  if (Plays("cxi") || Plays("verbs")) GTEST_SKIP() << "only efa's does";
  for (const Release release : {Release{2, 5}, Release{2, 6}}) {
    for (const size_t first : {0U, 1U, 2U}) {
      WithHazards({Hazard::kUnsafeClose}, release, [&](TwoPorts& ports) {
        std::array<fi_addr_t, 2> indices{};
        // Each of the two endpoints closes at once.
        for (fi_addr_t& index : indices) index = ports.alice.Insert(*ports.bob.OpenEndpoint());
        if (first < indices.size())
          fi_av_remove(ports.alice.addresses.get(), &indices[first], 1, 0);
        ports.alice.Shut();
        ports.alice.addresses.reset();
        EXPECT_TRUE(ViolatedIf(release.minor == 5 && first != 1, "older address"));
      });
    }
  }
}

TEST(UnsafeClose, CrashesEfaBefore22WhenTheNicGivesUpOnARemovedPeer) {
  if (!PlaysEfaWithProtocols()) GTEST_SKIP() << "only efa's does";
  for (const Release release : {Release{2, 1}, Release{2, 2}}) {
    WithHazards({Hazard::kBlockingClose, Hazard::kUnsafeClose}, release, [&](TwoPorts& ports) {
      StartWriteOnSilentPath(ports);
      EXPECT_EQ(fi_av_remove(ports.alice.addresses.get(), &ports.to_bob, 1, 0), 0);
      ports.alice.Shut();
      EXPECT_TRUE(ViolatedIf(release.minor == 1, "gives up on a packet"));
    });
  }
}

TEST(AbandonedEndpoint, IsClosedOnlyIfEfaCouldNotCloseItSafely) {
  if (!Plays("efa")) GTEST_SKIP() << "only efa has them";
  for (const Release release : {Release{2, 1}, Release{2, 2}}) {
    for (const bool busy : {false, true}) {
      WithHazards({}, release, [&](TwoPorts& ports) {
        Port& alice = ports.alice;
        if (busy) StartWriteOnSilentPath(ports);
        EXPECT_EQ(fi_av_remove(alice.addresses.get(), &ports.to_bob, 1, 0), 0);
        alice.region.reset();
        const size_t before = Simulator().OpenObjects();
        Simulator().CloseAbandonedEndpoints();
        const size_t closed = before - Simulator().OpenObjects();
        EXPECT_EQ(closed, busy && release.minor == 1 ? 5U : 0U);
        if (closed == 0) return;
        std::ignore =
            std::tuple(alice.endpoint.release(), alice.addresses.release(), alice.queue.release(),
                       alice.domain.release(), alice.fabric.release());
      });
    }
  }
}

TEST(UnsafeClose, CrashesEfaDirect23And24WithAnErrorHalfRead) {
  for (const Release release : {Release{2, 2}, Release{2, 3}, Release{2, 4}, Release{2, 5}}) {
    for (const bool reads_error : {false, true}) {
      WithHazards({Hazard::kUnsafeClose}, release, [&](TwoPorts& ports) {
        Simulator().SetPath(0, 1, PathState::kBroken);
        ASSERT_EQ(ports.alice.Send(ports.to_bob, 0, 8), 0);
        fi_cq_data_entry entry{};
        EXPECT_EQ(fi_cq_read(ports.alice.queue.get(), &entry, 1), -FI_EAVAIL);
        if (reads_error) ports.Settle();
        ports.alice.Shut();
        const bool is_affected = Plays("efa-direct") && (release.minor == 3 || release.minor == 4);
        EXPECT_TRUE(ViolatedIf(is_affected && !reads_error, "half read"));
      });
    }
  }
}

// Sends messages that reach Bob, who does not poll.
void SendUnread(TwoPorts& ports, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    ASSERT_EQ(ports.bob.Receive(0, 8), 0);
    ASSERT_EQ(ports.alice.Send(ports.to_bob, 0, 8), 0);
    ASSERT_TRUE(ports.alice.Poll());
  }
}

TEST(UnsafeClose, CrashesVerbsWithCompletionsUnreadUnlessItsReceiveQueueIsShared) {
  for (const bool shared : {false, true}) {
    const test::ScopedVariable srx("FI_OFI_RXM_USE_SRX", shared ? "1" : "0");
    for (const bool polls : {false, true}) {
      WithHazards({Hazard::kUnsafeClose}, {2, 6}, [&](TwoPorts& ports) {
        const bool crashes = Plays("verbs") && !shared && !polls;
        SendUnread(ports, 2);
        if (polls) ports.bob.Poll();
        EXPECT_EQ(fi_av_remove(ports.bob.addresses.get(), &ports.to_alice, 1, 0), 0);
        EXPECT_TRUE(ViolatedIf(crashes, "an address is removed with completions unread"));
        ports.bob.Shut();
        EXPECT_TRUE(ViolatedIf(crashes, "an endpoint closes with completions unread"));
      });
    }
  }
}

TEST(UnsafeDisconnect, CrashesVerbsIfMoreThanABatchIsUnread) {
  for (const size_t count : {32U, 33U}) {
    WithHazards({Hazard::kUnsafeDisconnect}, {2, 6}, [&](TwoPorts& ports) {
      SendUnread(ports, count);
      ports.alice.Shut();
      ports.bob.Poll();
      EXPECT_TRUE(ViolatedIf(Plays("verbs") && count == 33, "a peer disconnects"));
    });
  }
}

}  // namespace
}  // namespace weft::sim
