// How a rank treats a peer that is dead, unreachable or merely late, under both protocols.

#include <array>

#include "protocols/control/wire.h"
#include "tests/rdma/rank_faults.h"

namespace weft::test {
namespace {

// Short, because the progress thread wakes every millisecond of a wait.
constexpr double kTimeout = 2;
constexpr std::array kSilentFaults = {RankFault::kFrozen, RankFault::kCutOff};

class Liveness : public testing::Test {
 protected:
  static void ExpectInTime(double waited) {
    EXPECT_LE(waited, kTimeout);
    EXPECT_GT(waited, 0.75 * kTimeout);
  }

 private:
  ScopedEnv timeout_{"WEFT_PEER_TIMEOUT", "2s"};
};

// Waits for the request to fail, and returns the seconds that this took.
double SecondsToFail(TestComm& end, void* request) {
  const Instant start = Clock::now();
  EXPECT_EQ(AwaitResult(end, request), Result::kRemoteError);
  return InSeconds(Clock::now() - start);
}

void ExpectToKeepFailing(TestComm& end) {
  for (int i = 0; i < 3; ++i) {
    void* request = nullptr;
    EXPECT_EQ(end.TryPost(0, 8, &request), Result::kRemoteError);
  }
}

TEST_F(Liveness, ASendOrReceiveFailsInTimeAndSaysWhoWasAwaitedForWhat) {
  for (const RankFault fault : {RankFault::kFrozen, RankFault::kCutOff, RankFault::kKilled}) {
    for (const bool sending : {true, false}) {
      SCOPED_TRACE(absl::StrCat("fault ", fault, ", sending ", sending));
      SimulateEachProtocol([&] {
        Host alice({0});
        Host bob({2});
        const Connection connection(sending ? alice : bob, sending ? bob : alice, kMiB);
        TestComm& end = sending ? *connection.sender : *connection.receiver;
        {
          const ScopedRankFault scoped_fault(bob, fault);
          const double waited = SecondsToFail(end, end.Post(0, kMiB));
          // Only verbs does not report that an endpoint is gone.
          const bool reported = fault == RankFault::kKilled && SimModelName() != "verbs";
          EXPECT_LE(waited, kTimeout);
          if (!reported) ExpectInTime(waited);
          EXPECT_THAT(TakeWarnings(),
                      OneWarningWith("the peer is lost", NameOfPeer(), NameOfNic(0),
                                     sending ? "send" : "receive",
                                     reported ? "not connected" : "WEFT_PEER_TIMEOUT"));
        }
        std::this_thread::sleep_for(seconds(1));
        ExpectToKeepFailing(end);
        end.Close();
        TakeWarnings();
      });
    }
  }
}

TEST_F(Liveness, ACommThatSatIdleBesideABusyOneIsMonitoredAgain) {
  for (const bool sending : {true, false}) {
    SimulateEachProtocol([&] {
      Host alice({0});
      Host bob({2});
      const Connection idle(sending ? alice : bob, sending ? bob : alice, kMiB);
      const Connection busy(alice, bob, kKiB);
      ASSERT_TRUE(idle.TryTransfer(kMiB));
      for (int i = 0; i < 10; ++i) {
        std::this_thread::sleep_for(milliseconds(100));
        ASSERT_TRUE(busy.TryTransfer(8));
      }
      TestComm& end = sending ? *idle.sender : *idle.receiver;
      const ScopedRankFault scoped_fault(bob, RankFault::kCutOff);
      ExpectInTime(SecondsToFail(end, end.Post(0, kMiB)));
      EXPECT_THAT(TakeWarnings(),
                  OneWarningWith(sending ? "waiting for 1 send" : "waiting for 1 receive"));
      end.Close();
      busy.sender->Close();
      TakeWarnings();
    });
  }
}

TEST_F(Liveness, AConnectKeepsProbingUntilItsTimeout) {
  SimulateEachProtocol([] {
    Host alice({0});
    Host bob({2});
    ListenResult listening = bob.Listen();
    for (const int nic : {2, 3}) SetNic(nic, PathState::kBroken);
    const Instant heals_at = Clock::now() + milliseconds(1200);
    void* comm = nullptr;
    Result result = Result::kSuccess;
    SecondsUntil([&] {
      if (Clock::now() > heals_at) {
        for (const int nic : {2, 3}) SetNic(nic, PathState::kOpen);
      }
      result = alice.plugin().Connect(0, &listening.handle, &comm);
      return result != Result::kSuccess || comm != nullptr;
    });
    ASSERT_EQ(result, Result::kSuccess);
    EXPECT_EQ(alice.plugin().CloseSend(comm), Result::kSuccess);
  });
}

TEST_F(Liveness, AConnectFailsInTimeAndSaysSo) {
  for (const RankFault fault : kSilentFaults) {
    SimulateEachProtocol([fault] {
      Host alice({0});
      Host bob({2});
      ListenResult listening = bob.Listen();
      const ScopedRankFault scoped_fault(bob, fault);
      void* comm = nullptr;
      Result result = Result::kSuccess;
      ExpectInTime(SecondsUntil([&] {
        result = alice.plugin().Connect(0, &listening.handle, &comm);
        return result != Result::kSuccess;
      }));
      EXPECT_EQ(result, Result::kRemoteError);
      EXPECT_THAT(TakeWarnings(), OneWarningWith("connect", NameOfNic(0), "WEFT_PEER_TIMEOUT"));
    });
  }
}

TEST_F(Liveness, TheTimeoutIs30SecondsUnlessSet) {
  const ScopedEnv unset("WEFT_PEER_TIMEOUT", "");
  Simulate([] {
    Host alice({0});
    Host bob({2});
    const Connection connection(bob, alice, kKiB);
    const ScopedRankFault scoped_fault(bob, RankFault::kFrozen);
    EXPECT_NEAR(SecondsToFail(*connection.receiver, connection.receiver->Post(0, 8)), 29.5, 0.5);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("within 30s", "1 receive"));
  });
}

TEST_F(Liveness, WithoutATimeoutAFrozenPeerIsAwaitedUntilItThaws) {
  const ScopedEnv off("WEFT_PEER_TIMEOUT", "0");
  const ScopedEnv stall("WEFT_STALL_WARNING", "20s");
  Simulate([] {
    Host alice({0});
    Host bob({2});
    const Connection connection(alice, bob, kMiB);
    void* send = connection.sender->Send(0, kMiB, 1);
    {
      const ScopedRankFault scoped_fault(bob, RankFault::kFrozen);
      std::this_thread::sleep_for(seconds(35));
      EXPECT_FALSE(connection.sender->Test(send));
    }
    EXPECT_THAT(TakeWarnings(), OneWarningWith("1 send", "it does not answer"));
    EXPECT_EQ(AwaitResult(*connection.receiver, connection.receiver->Post(0, kMiB)),
              Result::kSuccess);
    EXPECT_EQ(AwaitResult(*connection.sender, send), Result::kSuccess);
    EXPECT_TRUE(connection.receiver->HasPattern(0, kMiB, 1));
  });
}

// Calls accept once, and returns whether it failed. The call must not yield a comm.
bool AcceptFails(TestRank& rank, const ListenResult& listening) {
  void* comm = nullptr;
  const Result result = rank.plugin().Accept(listening.listener, &comm);
  EXPECT_EQ(comm, nullptr);
  EXPECT_THAT(result, testing::AnyOf(Result::kSuccess, Result::kRemoteError));
  return result != Result::kSuccess;
}

TEST_F(Liveness, AnAcceptThatHasHeardFromNobodyOnlyLogs) {
  const ScopedEnv stall("WEFT_STALL_WARNING", "1s");
  SimulateEachProtocol([] {
    Host alice({0});
    Host bob({2});
    const ListenResult listening = bob.Listen();
    for (int i = 0; i < 30; ++i) {
      ASSERT_FALSE(AcceptFails(bob, listening));
      std::this_thread::sleep_for(milliseconds(200));
    }
    EXPECT_THAT(TakeWarnings(), OneWarningWith("no peer has connected", NameOfNic(2)));
    const auto sender = alice.Connect(listening.handle, kKiB);
    const auto receiver = bob.Accept(listening, kKiB);
  });
}

TEST_F(Liveness, AnAcceptFailsInTimeWhenItsPeerStopsHalfWay) {
  SimulateEachProtocol(
      [] {
        Host alice({0});
        Host bob({2});
        ListenResult listening = bob.Listen();
        void* comm = nullptr;
        SetNic(0, PathState::kSilent);
        while (Simulator().CountersOf(0).sends == 0) {
          Must(alice.plugin().Connect(0, &listening.handle, &comm));
        }
        const ScopedRankFault scoped_fault(alice, RankFault::kFrozen);
        SetNic(0, PathState::kOpen);
        ExpectInTime(SecondsUntil([&] { return AcceptFails(bob, listening); }));
        EXPECT_THAT(TakeWarnings(), OneWarningWith("accept", NameOfPeer(), NameOfNic(2)));
      },
      sim::kNoFaults);
}

TEST_F(Liveness, ARankThatMakesNoCallIsNotDeclaredLostAndEachStallIsLoggedOnce) {
  // Ten virtual minutes take seconds, and show the same on every provider model.
  const bool in_full = !kSanitized && SimModelName() == "efa-direct";
  const ScopedEnv stall("WEFT_STALL_WARNING", in_full ? "" : "2s");
  SimulateEachProtocol([&] {
    Host alice({0});
    Host bob({2});
    const Connection connection(bob, alice, kKiB);
    for (const Duration late : {in_full ? seconds(600) : seconds(5), seconds(in_full ? 1 : 3)}) {
      void* receive = connection.receiver->Post(0, 8);
      std::this_thread::sleep_for(late);
      EXPECT_FALSE(connection.receiver->Test(receive));
      if (late > seconds(1)) {
        EXPECT_THAT(TakeWarnings(), OneWarningWith("1 receive", NameOfPeer(), NameOfNic(0),
                                                   "is alive", "has posted nothing"));
      }
      EXPECT_EQ(AwaitResult(*connection.sender, connection.sender->Send(0, 8, 1)),
                Result::kSuccess);
      EXPECT_EQ(AwaitResult(*connection.receiver, receive), Result::kSuccess);
    }
  });
}

TEST_F(Liveness, RanksThatWaitForEachOtherBothSayForWhat) {
  const ScopedEnv stall("WEFT_STALL_WARNING", "3s");
  SimulateEachProtocol([] {
    Host alice({0});
    Host bob({2});
    const Connection one(alice, bob, kMiB);
    const Connection other(alice, bob, kMiB);
    one.sender->Post(0, kMiB);
    for (int i = 0; i < 2; ++i) other.receiver->Post(0, kMiB);
    std::this_thread::sleep_for(seconds(4));
    EXPECT_THAT(
        TakeWarnings(),
        testing::UnorderedElementsAre(
            testing::ContainsRegex("waiting for 1 send .* is alive, and is waiting for 2 receives"),
            testing::ContainsRegex(
                "waiting for 2 receives .* is alive, and is waiting for 1 send")));
  });
}

// Returns the packets that each NIC sends in three seconds, after one second of settling.
std::array<uint64_t, kNics> PacketsWhileRanksAreIdle() {
  std::array<uint64_t, kNics> packets{};
  for (const Duration time : {seconds(1), seconds(3)}) {
    for (int nic = 0; nic < kNics; ++nic) {
      packets[static_cast<size_t>(nic)] = Simulator().CountersOf(nic).sends;
    }
    std::this_thread::sleep_for(time);
  }
  for (int nic = 0; nic < kNics; ++nic) {
    uint64_t& count = packets[static_cast<size_t>(nic)];
    count = Simulator().CountersOf(nic).sends - count;
  }
  return packets;
}

TEST(Probes, GoOnlyToAPeerThatIsAwaitedHoweverManyCommsWait) {
  SimulateEachProtocol([] {
    Host alice({0});
    Host bob({2});
    Host carol({4});
    const Connection idle(carol, alice, kKiB);
    std::deque<Connection> connections;
    for (int i = 0; i < 16; ++i) connections.emplace_back(bob, alice, kKiB);
    ASSERT_TRUE(idle.TryTransfer(8) && connections[0].TryTransfer(8));
    EXPECT_THAT(PacketsWhileRanksAreIdle(), testing::Each(0));

    for (const size_t waiting : {1U, 16U}) {
      for (size_t i = 0; i < waiting; ++i) connections[i].receiver->Post(0, 8);
      const auto few = testing::AllOf(testing::Ge(2), testing::Le(5));
      EXPECT_THAT(PacketsWhileRanksAreIdle(), testing::ElementsAre(few, 0, few, 0, 0, 0, 0, 0));
    }
  });
}

TEST(Probes, AreNotSentToAPeerThatIsHeard) {
  Simulate([] {
    constexpr uint64_t kRounds = 100;
    Host alice({0});
    Host bob({2});
    const Connection there(alice, bob, kKiB);
    const Connection back(bob, alice, kKiB);
    const Connection stalled(bob, alice, kKiB);
    stalled.receiver->Post(0, 8);
    ASSERT_TRUE(there.TryTransfer(8) && back.TryTransfer(8));
    const sim::Counters before = Simulator().CountersOf(0);
    for (uint64_t i = 0; i < kRounds; ++i) {
      ASSERT_TRUE(back.TryTransfer(8, i) && there.TryTransfer(8, i));
      std::this_thread::sleep_for(milliseconds(30));
    }
    // The other packets are acknowledgements, which are a bare header.
    const sim::Counters after = Simulator().CountersOf(0);
    EXPECT_LT(after.bytes_sent - before.bytes_sent -
                  (after.sends - before.sends) * sizeof(control::PacketHeader),
              kRounds * (sizeof(control::RecordHeader) * 2 + 12) + sizeof(control::HelloBody));
  });
}

}  // namespace
}  // namespace weft::test
