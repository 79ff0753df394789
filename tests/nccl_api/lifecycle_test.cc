// Loading, init, finalize, fork and threads.

#include <thread>

#include "tests/support/test_rank.h"
#include "tests/support/usage.h"

namespace weft::test {
namespace {

// libfabric and the sanitizers keep a few descriptors and threads from their first use on.
struct Baseline {
  Baseline() {
    {
      TestRank rank;
      EXPECT_TRUE(Connection(rank, rank, kKiB).Carries(8));
    }
    descriptors = OpenDescriptors();
    threads = Threads();
  }
  bool Restored() const { return OpenDescriptors() <= descriptors && Threads() <= threads; }

  size_t descriptors;
  size_t threads;
};

class EveryVersion : public testing::TestWithParam<int> {};

TEST_P(EveryVersion, TalksToItselfAndToTheNewest) {
  InChild([version = GetParam()] {
    TestRank rank(version);
    TestRank newest;
    ASSERT_EQ(rank.plugin().version(), version);
    EXPECT_TRUE(Connection(rank, rank, kMiB).Carries(kMiB));
    EXPECT_TRUE(Connection(rank, newest, kMiB).Carries(300));
    EXPECT_TRUE(Connection(newest, rank, kMiB).Carries(0));
  });
}

INSTANTIATE_TEST_SUITE_P(Abi, EveryVersion, testing::Range(6, 13));

TEST(Lifecycle, ReloadingAndFinalizingWithThingsOpenLeavesNothingBehind) {
  const Baseline baseline;
  const Pages buffer = Must(Pages::Map(kKiB));
  for (int round = 0; round < 10; ++round) {
    TestRank alice;
    TestRank bob;
    EXPECT_TRUE(Connection(alice, bob, kKiB).Carries(100));
    void* comm = nullptr;
    void* memory = nullptr;
    void* request = nullptr;
    Listening unfinished = alice.Listen();
    Must(bob.plugin().Connect(0, &unfinished.handle, &comm));
    const Listening listening = bob.Listen();
    Must(alice.TryConnect(listening.handle, &comm));
    Must(bob.plugin().Accept(listening.listener, &comm));
    Must(bob.plugin().Register(comm, buffer.bytes().data(), kKiB, nccl::kHostMemory, &memory));
    Must(bob.plugin().Receive(comm, buffer.bytes().data(), kKiB, memory, &request));
    EXPECT_FALSE(baseline.Restored());
  }
  // A joined thread may stay listed for a moment.
  Eventually([&] { return baseline.Restored(); });
}

TEST(Lifecycle, OneRanksFinalizeLeavesTheOthersRunning) {
  TestRank alice;
  TestRank bob;
  const Connection connection(alice, bob, kKiB);
  for (uint64_t round = 0; round < 3; ++round) {
    {
      TestRank passing;
      EXPECT_TRUE(Connection(passing, bob, kKiB).Carries(100));
    }
    EXPECT_TRUE(connection.Carries(100, round));
  }
}

TEST(Lifecycle, WithoutFinalizeTheLastCloseOnAnyThreadEndsEndpointAndKeeper) {
  InChild([] {
    const Baseline baseline;
    TestRank rank(10);
    for (int round = 0; round < 2; ++round) {
      std::optional<Connection> connection;
      std::thread([&] { connection.emplace(rank, rank, kKiB); }).join();
      EXPECT_TRUE(connection && connection->Carries(100));
      EXPECT_GT(Threads(), baseline.threads);
      connection.reset();
      // The keeper's eventfd stays.
      Eventually([&] {
        return Threads() <= baseline.threads && OpenDescriptors() <= baseline.descriptors + 1;
      });
    }
  });
}

TEST(Lifecycle, AListenerThatIsClosedUnacceptedEndsItsConnection) {
  TestRank alice;
  TestRank bob;
  const Listening listening = bob.Listen();
  const auto sender = alice.Connect(listening.handle, 2 * kMiB);
  void* send = sender->Post(0, 2 * kMiB);
  Must(bob.plugin().CloseListen(listening.listener));
  EXPECT_EQ(sender->Await(send).result, Result::kRemoteError);
}

TEST(Lifecycle, AForkedChildCanExitOrStartAfreshWithoutHarmingItsParent) {
  TestRank alice;
  TestRank bob;
  const Connection connection(alice, bob, kMiB);
  void* receive = connection.receiver->Post(0, kMiB);
  InChild([] {});
  InChild([&] {
    connection.sender->Close();
    connection.receiver->Close();
  });
  InChild([] {
    TestRank own;
    EXPECT_TRUE(Connection(own, own, kKiB).Carries(100));
  });
  connection.sender->Complete(connection.sender->Send(0, kMiB, 9));
  EXPECT_EQ(connection.receiver->Complete(receive), kMiB);
  EXPECT_TRUE(connection.receiver->Holds(0, kMiB, 9));
}

TEST(Lifecycle, AProcessMayExitWhileItsThreadsAreStillInThePlugin) {
  InChild([] {
    static TestRank* const kRank = std::make_unique<TestRank>().release();
    static Connection* const kConnection =
        std::make_unique<Connection>(*kRank, *kRank, kKiB).release();
    void* never = kConnection->receiver->Post(0, 8);
    std::thread([never] {
      for (int done = 0; done == 0;) kRank->plugin().Test(never, &done, nullptr);
    }).detach();
    EXPECT_TRUE(Connection(*kRank, *kRank, kKiB).Carries(8));
  });
}

// Per rank pair: a progress thread on each side, while a service thread connects, registers and
// closes on the same device and comm, and other ranks come and go.
TEST(Threading, SetUpOverlapsTrafficAsInNccl) {
  constexpr uint64_t kMessages = 1500;
  const auto size_of = [](uint64_t i) { return i % 50 == 0 ? 100 * kKiB : i % 500; };
  const auto communicator = [&] {
    TestRank alice;
    TestRank bob;
    const Connection busy(alice, bob, 100 * kKiB);
    End& sender = *busy.sender;
    End& receiver = *busy.receiver;
    const std::jthread sending([&] {
      for (uint64_t i = 0; i < kMessages; ++i) sender.Complete(sender.Send(0, size_of(i), i));
    });
    const std::jthread receiving([&] {
      for (uint64_t i = 0; i < kMessages; ++i) {
        ASSERT_EQ(receiver.Complete(receiver.Post(0, 100 * kKiB)), size_of(i));
        ASSERT_TRUE(receiver.Holds(0, size_of(i), i));
      }
    });
    for (uint64_t round = 0; round < 40; ++round) {
      EXPECT_TRUE(Connection(alice, bob, kKiB).Carries(100, round));
      for (End* end : {&sender, &receiver}) {
        void* memory = nullptr;
        Must(end->plugin().Register(end->comm(), end->bytes().data(), kKiB, nccl::kHostMemory,
                                    &memory));
        Must(end->plugin().Deregister(end->comm(), memory));
      }
      if (round % 10 == 0) TestRank().Listen();
    }
  };
  TakeWarnings();
  {
    const std::array communicators = {std::jthread(communicator), std::jthread(communicator)};
  }
  EXPECT_THAT(TakeWarnings(), testing::IsEmpty());
}

}  // namespace
}  // namespace weft::test
