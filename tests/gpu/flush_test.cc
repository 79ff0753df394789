// iflush: what a NIC has written is unseen by the GPU until that NIC reads, or CUDA flushes.

#include "tests/gpu/with_gpus.h"

namespace weft::test {
namespace {

using traffic::kLarge;
using traffic::kSmall;

using Flush = WithGpus;

uint64_t ReadsOn(std::initializer_list<int> nics) {
  uint64_t reads = 0;
  for (const int nic : nics) reads += Simulator().CountersOf(nic).reads;
  return reads;
}

// A message has arrived in GPU memory.
struct Arrival {
  Arrival() { EXPECT_TRUE(connection.Carries(kLarge)); }

  void* StartFlush() {
    void* request = nullptr;
    Must(receiver.TryFlush({{0, kLarge, 0}}, &request));
    return request;
  }

  GpuHost alice{0};
  GpuHost bob{2};
  const Connection connection{alice, bob, kLarge};
  End& receiver = *connection.receiver;
};

TEST_F(Flush, ReadsOnceThroughTheNicThatWrote) {
  SimulateGpuProtocols([] {
    Arrival arrival;
    EXPECT_TRUE(HasUnflushedWrites(arrival.receiver));
    const uint64_t before = ReadsOn({2, 3});
    arrival.receiver.Flush({{0, kLarge, 0}});
    EXPECT_FALSE(HasUnflushedWrites(arrival.receiver));
    EXPECT_EQ(ReadsOn({2, 3}) - before, 1);
    EXPECT_TRUE(arrival.receiver.Holds(0, kLarge, 1));
  });
}

TEST_F(Flush, ReadsOnEveryRailThatWasWrittenAndOnNoOther) {
  Simulate([] {
    GpuHost alice{0, 1, 2, 3};
    GpuHost bob{4, 5, 6, 7};
    const Connection connection(alice, bob, kMiB);
    LetSettle();
    std::set<size_t> counts;
    for (const size_t size : {size_t{1}, kSmall, kLarge, kMiB, kSmall}) {
      const WriteLog log;
      EXPECT_TRUE(connection.Carries(size));
      const uint64_t before = ReadsOn({4, 5, 6, 7});
      connection.receiver->Flush({{0, size, 0}});
      EXPECT_FALSE(HasUnflushedWrites(*connection.receiver)) << size;
      EXPECT_EQ(ReadsOn({4, 5, 6, 7}) - before, log.Routes().size()) << size;
      counts.insert(log.Routes().size());
    }
    EXPECT_THAT(counts, testing::IsSupersetOf({1, 4}));
  });
}

TEST_F(Flush, CoversEachBufferOfAGroupThoughSomeAreEmpty) {
  const ScopedVariable stripes("WEFT_MIN_STRIPE_SIZE", "4K");
  Simulate([] {
    GpuHost alice{0, 1};
    GpuHost bob{2, 3};
    const Connection connection(alice, bob, 4 * kLarge);
    LetSettle();
    const std::vector<Place> group = {
        {0, 0, 0}, {0, kSmall, 1}, {kLarge, kLarge, 2}, {2 * kLarge, 0, 3}};
    void* receive = connection.receiver->PostGroup(group);
    for (const Place& place : group) {
      connection.sender->Complete(connection.sender->Send(place.offset, place.size, 1, place.tag));
    }
    connection.receiver->CompleteGroup(receive, group.size());
    connection.receiver->Flush(group);
    EXPECT_FALSE(HasUnflushedWrites(*connection.receiver));
    EXPECT_EQ(ReadsOn({2, 3}), 2);
  });
}

TEST_F(Flush, OfHostMemoryOrOfNothingIsDoneAtOnce) {
  SimulateGpuProtocols([] {
    for (const auto& [memory, size] : {std::pair(Memory::kHost, kKiB), {Memory::kGpu, 0}}) {
      GpuHost alice({0}, memory);
      const Connection connection(alice, alice, kKiB);
      void* request = nullptr;
      Must(connection.receiver->TryFlush({{0, size, 0}}, &request));
      EXPECT_EQ(request, nullptr);
    }
  });
}

TEST_F(Flush, ManyAtOnceAllEnd) {
  SimulateGpuProtocols([] {
    Arrival arrival;
    std::vector<void*> flushes(700);
    for (void*& flush : flushes) flush = arrival.StartFlush();
    for (void* flush : flushes) EXPECT_EQ(Outcome(arrival.receiver, flush), Result::kSuccess);
    EXPECT_EQ(ReadsOn({2}), flushes.size());
  });
}

TEST_F(Flush, IsCudasWhenChosen) {
  const ScopedVariable chosen("OFI_NCCL_CUDA_FLUSH_ENABLE", "1");
  SimulateGpuProtocols([] {
    Arrival arrival;
    EXPECT_THAT(TakeSummary(), testing::HasSubstr("flush by CUDA"));
    cuda::Driver().TakeCalls();
    EXPECT_EQ(arrival.StartFlush(), nullptr);
    EXPECT_FALSE(HasUnflushedWrites(arrival.receiver));
    EXPECT_THAT(cuda::Driver().TakeCalls(), testing::ElementsAre("cuFlushGPUDirectRDMAWrites"));
    EXPECT_EQ(ReadsOn({2}), 0);

    cuda::Driver().Reset({.failing_call = "cuFlushGPUDirectRDMAWrites"});
    void* request = nullptr;
    EXPECT_NE(arrival.receiver.TryFlush({{0, kLarge, 0}}, &request), Result::kSuccess);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("cuFlushGPUDirectRDMAWrites"));
    cuda::Driver().Reset({});
  });
}

TEST_F(Flush, ReadsIfCudasIsChosenButMissing) {
  const ScopedVariable chosen("WEFT_CUDA_FLUSH_ENABLE", "1");
  cuda::Driver().Reset({.can_flush = false});
  SimulateGpuProtocolsAfresh([] {
    Arrival arrival;
    EXPECT_THAT(TakeWarnings(), OneWarningWith("WEFT_CUDA_FLUSH_ENABLE has no effect"));
    arrival.receiver.Flush({{0, kLarge, 0}});
    EXPECT_FALSE(HasUnflushedWrites(arrival.receiver));
  });
}

TEST_F(Flush, CanBeTurnedOff) {
  const ScopedVariable off("OFI_NCCL_GDR_FLUSH_DISABLE", "1");
  SimulateGpuProtocols([] {
    Arrival arrival;
    EXPECT_THAT(TakeSummary(), testing::HasSubstr("no flush"));
    EXPECT_EQ(arrival.StartFlush(), nullptr);
    EXPECT_TRUE(HasUnflushedWrites(arrival.receiver));
  });
}

TEST_F(Flush, ReadsAsSoonAsABusyRailAllowsThoughTheRankIsAway) {
  SimulateAfresh([] {
    Arrival arrival;
    Simulator().SetFaults({.busy = 1});
    void* flush = arrival.StartFlush();
    std::this_thread::sleep_for(milliseconds(400));
    Simulator().SetFaults(sim::kNoFaults);
    std::this_thread::sleep_for(milliseconds(4));
    EXPECT_FALSE(HasUnflushedWrites(arrival.receiver));
    EXPECT_EQ(Outcome(arrival.receiver, flush), Result::kSuccess);
  });
}

TEST_F(Flush, OutlastsARailThatDiesAfterItsWrite) {
  SimulateAfresh([] {
    Arrival arrival;
    SetNic(2, PathState::kSilent);
    const Instant start = Clock::now();
    EXPECT_EQ(Outcome(arrival.receiver, arrival.StartFlush()), Result::kSuccess);
    EXPECT_GE(Clock::now() - start, milliseconds(500));
    EXPECT_THAT(TakeWarnings(), testing::Contains(testing::HasSubstr("a flush cannot read")));
    EXPECT_TRUE(arrival.connection.Carries(kLarge, 2));
    arrival.receiver.Flush({{0, kLarge, 0}});
    EXPECT_EQ(ReadsOn({3}), 1);
    TakeWarnings();
  });
}

TEST_F(Flush, FailsInTheEndOnANicThatWritesButNeverReads) {
  SimulateGpuProtocolsAfresh([] {
    Arrival arrival;
    Simulator().SetRefusals(2, {.reads = true});
    int outlasted = 0;
    while (outlasted < 100 && Outcome(arrival.receiver, arrival.StartFlush()) == Result::kSuccess) {
      ++outlasted;
    }
    EXPECT_EQ(outlasted, 19);
    EXPECT_THAT(TakeWarnings(),
                testing::ElementsAre(testing::HasSubstr("it has waited"),
                                     testing::HasSubstr("WEFT_CUDA_FLUSH_ENABLE=1")));
  });
}

// Closing takes the buffer away, so a late read is a crash.
TEST_F(Flush, ThatIsNeverTestedEndsWithItsComm) {
  for (const PathState state : {PathState::kOpen, PathState::kSilent}) {
    SimulateGpuProtocolsAfresh([state] {
      Arrival arrival;
      const Connection bystander(arrival.alice, arrival.bob, kLarge);
      Simulator().SetPath(2, 2, state);
      EXPECT_NE(arrival.StartFlush(), nullptr);
      arrival.receiver.Close();
      Simulator().SetPath(2, 2, PathState::kOpen);
      LetSettle();
      EXPECT_TRUE(bystander.Carries(kLarge));
      bystander.receiver->Flush({{0, kLarge, 0}});
      EXPECT_FALSE(HasUnflushedWrites(*bystander.receiver));
      EXPECT_EQ(TakeWarnings().size(), state == PathState::kOpen ? 0 : 1);
    });
  }
}

TEST_F(Flush, OutsideItsRegistrationOrOnASenderIsRefused) {
  SimulateGpuProtocols([] {
    Arrival arrival;
    void* request = nullptr;
    EXPECT_EQ(arrival.receiver.TryFlush({{1, kLarge, 0}}, &request), Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("lies outside"));
    EXPECT_NE(arrival.connection.sender->TryFlush({{0, kLarge, 0}}, &request), Result::kSuccess);
    EXPECT_EQ(TakeWarnings().size(), 1);
    EXPECT_EQ(request, nullptr);
  });
}

}  // namespace
}  // namespace weft::test
