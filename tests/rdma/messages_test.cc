// Whether a message is sent eagerly or written, and how many packets it costs.

#include <deque>

#include "protocols/control/connect_handle.h"
#include "tests/rdma/simulated.h"

namespace weft::test {
namespace {

using sim::Simulator;

struct Ranks {
  Ranks() { bob.UseDevices({1}); }

  static uint64_t PacketsFromAlice() { return Simulator().CountersOf(0).sends; }
  static uint64_t PacketsFromBob() { return Simulator().CountersOf(1).sends; }

  TestRank alice;
  TestRank bob;
};

TEST(Packing, TheFirstMessageGoesAtOnceAndTheRestShareAPacketWithCtsRecords) {
  Simulate(
      [] {
        Ranks ranks;
        std::deque<Connection> out;
        for (int i = 0; i < 8; ++i) out.emplace_back(ranks.alice, ranks.bob, kKiB);
        const Connection back(ranks.bob, ranks.alice, kMiB);
        LetSettle();
        back.receiver->Test(back.receiver->Post(0, 8));

        const uint64_t before = Ranks::PacketsFromAlice();
        std::vector<void*> sends = {out[0].sender->Send(0, 64, 0)};
        EXPECT_EQ(Ranks::PacketsFromAlice(), before + 1);
        void* first_with_cts = back.receiver->Post(0, kMiB);
        EXPECT_EQ(Ranks::PacketsFromAlice(), before + 2);
        for (size_t i = 1; i < 32; ++i) sends.push_back(out[i % 8].sender->Send(i / 8 * 64, 64, i));
        void* second_with_cts = back.receiver->Post(0, kMiB);
        EXPECT_EQ(Ranks::PacketsFromAlice(), before + 2);
        for (size_t i = 0; i < 32; ++i) EXPECT_TRUE(out[i % 8].sender->Test(sends[i]));
        EXPECT_EQ(Ranks::PacketsFromAlice(), before + 3);

        for (size_t i = 0; i < 32; ++i) {
          TestComm& receiver = *out[i % 8].receiver;
          EXPECT_EQ(receiver.Complete(receiver.Post(0, 64)), 64);
          EXPECT_TRUE(receiver.HasPattern(0, 64, i));
        }
        for (const size_t size : {size_t{8}, kMiB, kMiB})
          back.sender->Complete(back.sender->Post(0, size));
        for (void* receive : {first_with_cts, second_with_cts}) back.receiver->Complete(receive);
        EXPECT_EQ(Ranks::PacketsFromAlice(), before + 3);
      },
      sim::kNoFaults);
}

TEST(Packing, APingPongNeedsNoPacketForCreditsOrAcknowledgements) {
  Simulate(
      [] {
        constexpr uint64_t kRounds = 500;
        Ranks ranks;
        const Connection there(ranks.alice, ranks.bob, kKiB);
        const Connection back(ranks.bob, ranks.alice, kKiB);
        LetSettle();
        const uint64_t before = Ranks::PacketsFromAlice() + Ranks::PacketsFromBob();
        for (uint64_t i = 0; i < kRounds; ++i)
          ASSERT_TRUE(there.TryTransfer(8, i) && back.TryTransfer(8, i));
        EXPECT_EQ(Ranks::PacketsFromAlice() + Ranks::PacketsFromBob() - before, 2 * kRounds);
      },
      sim::kNoFaults);
}

TEST(Eager, IsForMessagesUpToTheLimitAndCanBeTurnedOff) {
  const auto written = [](const char* limit) {
    const ScopedEnv setting("WEFT_EAGER_MAX_SIZE", limit);
    std::vector<size_t> lengths;
    Simulate([&] {
      Ranks ranks;
      const Connection connection(ranks.alice, ranks.bob, kKiB);
      const WriteLog log;
      for (const size_t size : {0U, 1U, 500U, 501U})
        EXPECT_TRUE(connection.TryTransfer(size, size));
      for (const sim::LandedWrite& write : log.writes) lengths.push_back(write.length);
    });
    return lengths;
  };
  EXPECT_THAT(written("500"), testing::ElementsAre(501));
  EXPECT_THAT(written("off"), testing::ElementsAre(1, 500, 501));
}

// The limit keeps peers from overrunning the CQ. On verbs the CQ is guarded against overrun, and
// only an immediate shows that a write has landed.
TEST(Immediates, FallBackToFinRecordsWhenTooManyAreOutstanding) {
  const ScopedEnv small_queue("WEFT_CQ_SIZE", "1024");
  Simulate([] {
    constexpr size_t kSize = 9 * kKiB;
    Ranks ranks;
    std::deque<Connection> connections;
    std::vector<std::pair<TestComm*, void*>> requests;
    for (int i = 0; i < 40; ++i) {
      TestComm& receiver = *connections.emplace_back(ranks.alice, ranks.bob, kSize).receiver;
      for (int j = 0; j < 32; ++j) requests.emplace_back(&receiver, receiver.Post(0, kSize));
    }
    const WriteLog log;
    for (const Connection& connection : connections) {
      TestComm& sender = *connection.sender;
      for (int j = 0; j < 32; ++j) requests.emplace_back(&sender, sender.Post(0, kSize));
    }
    for (const auto& [end, request] : requests) ASSERT_EQ(end->Complete(request), kSize);
    const auto with_immediate =
        std::ranges::count(log.writes, true, &sim::LandedWrite::has_immediate);
    EXPECT_LT(with_immediate, 40 * 32);
    EXPECT_EQ(with_immediate != 0, SimModelName().starts_with("efa"));
  });
}

TEST(Teardown, WithAConnectionOpenReleasesThePeersBuffersAndHarmsNoOtherComm) {
  Simulate([] {
    TestRank bob;
    const Connection unrelated(bob, bob, kMiB);
    auto alice = std::make_unique<TestRank>();
    const ListenResult listening = bob.Listen();
    void* comm = nullptr;
    Must(alice->TryConnect(listening.handle, &comm));
    const auto receiver = bob.Accept(listening, kMiB);
    void* receive = receiver->Post(0, kMiB);
    alice.reset();
    EXPECT_EQ(receiver->Await(receive).result, Result::kRemoteError);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("closed"));
    receiver->Close();
    EXPECT_TRUE(unrelated.TryTransfer(kMiB));
  });
}

TEST(Teardown, AWriteThatIsStuckLandsBeforeDeregisteringReturnsOrNever) {
  const ScopedEnv standby("WEFT_STANDBY", "0");
  Simulate([] {
    Ranks ranks;
    const Connection connection(ranks.alice, ranks.bob, kMiB);
    connection.receiver->Post(0, kMiB);
    LetSettle();
    Simulator().SetPath(0, 1, sim::PathState::kSilent);
    void* send = connection.sender->Send(0, kMiB, 1);
    connection.receiver->Deregister();
    EXPECT_THAT(TakeWarnings(), OneWarningWith("did not end within"));
    connection.receiver->Fill(0, kMiB, 2);
    Simulator().SetPath(0, 1, sim::PathState::kOpen);
    EXPECT_EQ(connection.sender->Await(send).result, Result::kRemoteError);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("the peer is lost"));
    EXPECT_TRUE(connection.receiver->HasPattern(0, kMiB, 2));
  });
}

}  // namespace
}  // namespace weft::test
