// Messages to and from GPU memory. The CPU faults on it, so a copy would end the test.

#include "tests/gpu/with_gpus.h"

namespace weft::test {
namespace {

using traffic::kLarge;
using traffic::kSmall;

using Transfer = WithGpus;

class Failover : public WithGpus {
  const ScopedVariable stripes_{"WEFT_MIN_STRIPE_SIZE", "4K"};
};

constexpr std::array kMemories = {Memory::kHost, Memory::kGpu, Memory::kDmaBuf};

void ExpectEverySizeToArrive(End& sender, End& receiver) {
  uint64_t seed = 0;
  for (const size_t size : {size_t{0}, size_t{1}, kSmall, 4 * kKiB, kLarge, 300 * kKiB}) {
    for (const bool send_first : {false, true}) {
      SCOPED_TRACE(testing::Message() << size << (send_first ? ", send first" : ""));
      receiver.Fill(3 + size, 200, 77);
      void* send = send_first ? sender.Send(5, size, ++seed) : nullptr;
      std::this_thread::sleep_for(milliseconds(5));
      void* receive = receiver.Post(3, size + 100);
      if (!send_first) send = sender.Send(5, size, ++seed);
      EXPECT_EQ(receiver.Complete(receive), size);
      EXPECT_EQ(sender.Complete(send), size);
      receiver.Flush({{3, size, 0}});
      EXPECT_TRUE(receiver.Holds(3, size, seed));
      EXPECT_TRUE(receiver.Holds(3 + size, 200, 77));
    }
  }
}

TEST_F(Transfer, EveryKindOfMemoryMeetsEveryOtherWithoutACallOfCuda) {
  SimulateGpuProtocols([] {
    Host alice{0};
    Host bob{2};
    for (const Memory from : kMemories) {
      for (const Memory to : kMemories) {
        SCOPED_TRACE(testing::PrintToString(std::pair(from, to)));
        alice.UseMemory(from);
        bob.UseMemory(to);
        const Connection connection(alice, bob, 301 * kKiB);
        cuda::Driver().TakeCalls();
        ExpectEverySizeToArrive(*connection.sender, *connection.receiver);
        EXPECT_THAT(cuda::Driver().TakeCalls(), testing::IsEmpty());
      }
    }
  });
}

// What NCCL's LL protocol does to a GPU's buffer: a kernel reads it at any time.
TEST_F(Transfer, OnlyFinalPayloadLandsAndEachLineInOnePiece) {
  Simulate([] {
    RefuseOnEveryNic({.order = false});
    GpuHost alice{0, 1};
    const bool promises_lines = absl::StrContains(TakeSummary(), "LL128");
    EXPECT_EQ(promises_lines, Personality() == "efa" || Personality() == "efa-direct");
    GpuHost bob{2, 3};
    const Connection connection(alice, bob, 600 * kKiB);
    const WriteLog log;
    for (const size_t size : {size_t{128}, kLarge + 128, 600 * kKiB}) {
      EXPECT_TRUE(connection.Carries(size));
    }
    EXPECT_EQ(log.Routes().size(), 2);
    size_t written = 0;
    for (const sim::LandedWrite& write : log.writes) {
      EXPECT_EQ((write.target - connection.receiver->address()) % 128, 0);
      EXPECT_EQ(write.in_order, promises_lines);
      written += write.length;
    }
    EXPECT_EQ(written, 128 + kLarge + 128 + 600 * kKiB);
  });
}

// A comm whose small messages go eagerly, since its receiver has had only host memory so far.
class Recall : public WithGpus {
 protected:
  struct Scene {
    // The send is done, and its buffer used for something else.
    void SendEagerly(size_t size, uint64_t seed) {
      const WriteLog log;
      connection.sender->Complete(connection.sender->Send(0, size, seed));
      expected.push_back({connection.sender->bytes().begin(),
                          connection.sender->bytes().begin() + static_cast<ptrdiff_t>(size)});
      connection.sender->Fill(0, size, 0);
      std::this_thread::sleep_for(milliseconds(200));
      EXPECT_THAT(log.writes, testing::IsEmpty());
    }

    void* ReceiveOnGpu(size_t offset, size_t size) {
      void* comm = connection.receiver->comm();
      if (handle == nullptr) Must(block.Register(bob.plugin(), comm, &handle));
      void* receive = nullptr;
      Must(bob.plugin().Receive(comm, block.address() + offset, size, handle, &receive));
      return receive;
    }

    bool GpuHolds(size_t offset, size_t message) const {
      return std::ranges::equal(block.bytes().subspan(offset, expected[message].size()),
                                expected[message]);
    }

    ~Scene() { Must(bob.plugin().Deregister(connection.receiver->comm(), handle)); }

    std::optional<Host> alice{std::in_place, std::initializer_list<int>{0}};
    Host bob{2};
    Connection connection{*alice, bob, kKiB};
    Block block{8 * kKiB, Memory::kGpu};
    void* handle = nullptr;
    std::vector<std::vector<std::byte>> expected;
  };
};

TEST_F(Recall, BringsEarlyMessagesAsWritesOfWhatWasSent) {
  Simulate([] {
    Scene scene;
    for (const size_t size : {kSmall, size_t{0}, kKiB, size_t{9}})
      scene.SendEagerly(size, size + 1);
    const WriteLog log;
    End& receiver = *scene.connection.receiver;
    const std::array receives = {scene.ReceiveOnGpu(0, kKiB), scene.ReceiveOnGpu(kKiB, kKiB),
                                 scene.ReceiveOnGpu(2 * kKiB, kKiB), receiver.Post(0, kKiB)};
    for (size_t i = 0; i < receives.size(); ++i) {
      EXPECT_EQ(receiver.Complete(receives[i]), scene.expected[i].size());
    }
    EXPECT_TRUE(scene.GpuHolds(0, 0) && scene.GpuHolds(2 * kKiB, 2));
    EXPECT_TRUE(receiver.Holds(0, 9, 10));
    EXPECT_EQ(log.writes.size(), 2);
    EXPECT_TRUE(scene.connection.Carries(kSmall));
  });
}

TEST_F(Recall, WorksAfterTheSenderHasClosedItsComm) {
  Simulate([] {
    Scene scene;
    scene.SendEagerly(kSmall, 1);
    scene.connection.sender->Close();
    LetSettle();
    EXPECT_EQ(scene.connection.receiver->Complete(scene.ReceiveOnGpu(0, kKiB)), kSmall);
    EXPECT_TRUE(scene.GpuHolds(0, 0));
  });
}

TEST_F(Recall, FailsWithTheReasonAfterTheSenderHasFinalized) {
  Simulate([] {
    Scene scene;
    scene.SendEagerly(kSmall, 1);
    scene.connection.sender.reset();
    scene.alice.reset();
    LetSettle();
    EXPECT_EQ(Outcome(*scene.connection.receiver, scene.ReceiveOnGpu(0, kKiB)),
              Result::kRemoteError);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("could not be fetched again"));
  });
}

TEST_F(Recall, FailsWithTheReasonIfTheSenderCannotRegisterItsCopy) {
  Simulate([] {
    Scene scene;
    scene.SendEagerly(kSmall, 1);
    Simulator().SetRefusals(scene.alice->device(), {.registrations = true});
    EXPECT_EQ(Outcome(*scene.connection.receiver, scene.ReceiveOnGpu(0, kKiB)),
              Result::kRemoteError);
    EXPECT_THAT(TakeWarnings(),
                testing::ElementsAre(testing::HasSubstr("cannot send a message again"),
                                     testing::HasSubstr("could not be fetched again")));
  });
}

TEST_F(Recall, OfAMessageThatIsTooLongFailsAndWritesNothing) {
  Simulate([] {
    Scene scene;
    scene.SendEagerly(kSmall, 1);
    const WriteLog log;
    EXPECT_NE(Outcome(*scene.connection.receiver, scene.ReceiveOnGpu(0, kSmall - 1)),
              Result::kSuccess);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("99"));
    LetSettle();
    EXPECT_THAT(log.writes, testing::IsEmpty());
  });
}

TEST_F(Recall, EndsWhenItsBufferIsDeregistered) {
  Simulate([] {
    Scene scene;
    scene.SendEagerly(kSmall, 1);
    scene.ReceiveOnGpu(0, kKiB);
    Must(scene.bob.plugin().Deregister(scene.connection.receiver->comm(),
                                       std::exchange(scene.handle, nullptr)));
    scene.block.TakeAway();
    const WriteLog log;
    LetSettle();
    EXPECT_THAT(log.writes, testing::IsEmpty());
  });
}

// On cxi a fence registers every buffer again, long after NCCL has closed a dma-buf's descriptor.
TEST_F(Failover, KeepsGpuTrafficExactAndItsOrderPromised) {
  for (const Memory memory : {Memory::kGpu, Memory::kDmaBuf}) {
    Simulate([memory] {
      RefuseOnEveryNic({.order = false});
      GpuHost alice({0, 1}, memory);
      const bool promises_lines = absl::StrContains(TakeSummary(), "LL128");
      GpuHost bob({2, 3}, memory);
      traffic::Traffic traffic(alice, bob);
      const traffic::Routes all = traffic.RoutesInUse();
      const uint64_t endpoints = Simulator().CountersOf(2).endpoints_opened;
      SetNic(0, PathState::kBrokenForWrites);
      traffic.RunFor(seconds(3));
      EXPECT_LT(traffic.TakeLongestGap(), traffic::kLongestFailover);
      EXPECT_GT(Simulator().CountersOf(2).endpoints_opened, endpoints);
      SetNic(0, PathState::kOpen);
      traffic.RunFor(seconds(12));
      const WriteLog log;
      traffic.RunFor(milliseconds(400));
      EXPECT_EQ(log.Routes(), all);
      for (const sim::LandedWrite& write : log.writes) EXPECT_EQ(write.in_order, promises_lines);
    });
  }
}

TEST_F(Failover, LeavesAFencedRailAbleToFlush) {
  Simulate([] {
    GpuHost alice{0, 1};
    GpuHost bob{2, 3};
    const Connection connection(alice, bob, kLarge);
    const auto expect_flush_over_both_rails = [&] {
      SecondsUntil([&] {
        const WriteLog log;
        EXPECT_TRUE(connection.Carries(kLarge));
        return log.Routes() == traffic::Routes{{0, 2}, {1, 3}};
      });
      connection.receiver->Flush({{0, kLarge, 0}});
      EXPECT_FALSE(HasUnflushedWrites(*connection.receiver));
    };
    expect_flush_over_both_rails();
    const uint64_t endpoints = Simulator().CountersOf(2).endpoints_opened;
    Simulator().SetPath(0, 2, PathState::kBrokenForWrites);
    EXPECT_TRUE(connection.Carries(kLarge));
    Simulator().SetPath(0, 2, PathState::kOpen);
    EXPECT_GT(Simulator().CountersOf(2).endpoints_opened, endpoints);
    expect_flush_over_both_rails();
    EXPECT_THAT(TakeWarnings(), testing::Each(testing::HasSubstr("rail ")));
  });
}

// The stand-in driver ends the process if the keeper calls it.
TEST_F(Failover, OfARankThatIsAwayWaitsWithCudaForItsReturn) {
  Simulate([] {
    GpuHost alice{0, 1};
    GpuHost bob{2, 3};
    const Connection connection(alice, bob, kLarge);
    EXPECT_TRUE(connection.Carries(kLarge));
    void* receive = connection.receiver->Post(0, kLarge);
    // Keeps GPU memory in use after the other rail has brought the first.
    void* later = connection.receiver->Post(0, 0);
    std::this_thread::sleep_for(milliseconds(200));
    const uint64_t endpoints = Simulator().CountersOf(2).endpoints_opened;
    Simulator().SetPath(0, 2, PathState::kBrokenForWrites);
    void* send = connection.sender->Send(0, kLarge, 2);
    LetSettle();
    EXPECT_EQ(Simulator().CountersOf(2).endpoints_opened == endpoints, Personality() == "cxi");
    Simulator().SetPath(0, 2, PathState::kOpen);
    EXPECT_EQ(Outcome(*connection.sender, send), Result::kSuccess);
    EXPECT_EQ(Outcome(*connection.receiver, receive), Result::kSuccess);
    EXPECT_TRUE(connection.receiver->Holds(0, kLarge, 2));
    EXPECT_EQ(Outcome(*connection.sender, connection.sender->Post(0, 0)), Result::kSuccess);
    EXPECT_EQ(Outcome(*connection.receiver, later), Result::kSuccess);
    EXPECT_TRUE(connection.Carries(kLarge, 3));
    EXPECT_THAT(TakeWarnings(), testing::Each(testing::HasSubstr("rail ")));
  });
}

}  // namespace
}  // namespace weft::test
