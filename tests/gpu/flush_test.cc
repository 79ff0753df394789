// iflush: the GPU does not see a NIC's writes until that NIC issues a read, or CUDA flushes.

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

TEST_F(Flush, IsCudasOnceItsRailHasDiedAfterTheWrite) {
  SimulateAfresh([] {
    Arrival arrival;
    SetNic(2, PathState::kSilent);
    EXPECT_EQ(Outcome(arrival.receiver, arrival.StartFlush()), Result::kSuccess);
    EXPECT_FALSE(HasUnflushedWrites(arrival.receiver));
    EXPECT_THAT(TakeWarnings(), testing::Contains(testing::HasSubstr("CUDA flushes instead")));
    EXPECT_TRUE(arrival.connection.Carries(kLarge, 2));
    arrival.receiver.Flush({{0, kLarge, 0}});
    EXPECT_EQ(ReadsOn({3}), 1);
    TakeWarnings();
  });
}

TEST_F(Flush, WaitsOnlyOnceForANicThatWritesButNeverReads) {
  SimulateGpuProtocolsAfresh([] {
    Arrival arrival;
    Simulator().SetRefusals(2, {.reads = true});
    const Instant start = Clock::now();
    for (int message = 0; message < 30; ++message) {
      EXPECT_TRUE(arrival.connection.Carries(kLarge));
      EXPECT_EQ(Outcome(arrival.receiver, arrival.StartFlush()), Result::kSuccess);
      EXPECT_FALSE(HasUnflushedWrites(arrival.receiver));
    }
    EXPECT_LT(Clock::now() - start, seconds(1));
    EXPECT_THAT(TakeWarnings(), OneWarningWith("CUDA flushes instead"));

    Simulator().SetRefusals(2, {});
    std::this_thread::sleep_for(seconds(1));
    arrival.receiver.Flush({{0, kLarge, 0}});
    std::this_thread::sleep_for(seconds(1));
    cuda::Driver().TakeCalls();
    arrival.receiver.Flush({{0, kLarge, 0}});
    EXPECT_THAT(cuda::Driver().TakeCalls(), testing::IsEmpty());
  });
}

// Three variants: the GPU lacks CUDA's flush, the call fails, or the call would do nothing.
void SimulateWithoutCudasFlush(const std::function<void()>& scenario) {
  cuda::Driver().Reset({.can_flush = false});
  SimulateGpuProtocolsAfresh(scenario);
  cuda::Driver().Reset({.failing_call = "cuFlushGPUDirectRDMAWrites"});
  SimulateAfresh(scenario);
  cuda::Driver().Reset({});
  const ScopedVariable coherent("TEST_GPU_IS_COHERENT", "1");
  SimulateAfresh(scenario);
}

TEST_F(Flush, WithoutCudasWaitsForItsRail) {
  SimulateWithoutCudasFlush([] {
    Arrival arrival;
    Simulator().SetRefusals(2, {.reads = true});
    void* flush = arrival.StartFlush();
    for (int second = 0; second < 10; ++second) {
      std::this_thread::sleep_for(seconds(1));
      ASSERT_FALSE(arrival.receiver.Test(flush));
    }
    Simulator().SetRefusals(2, {});
    EXPECT_EQ(Outcome(arrival.receiver, flush), Result::kSuccess);
    EXPECT_FALSE(HasUnflushedWrites(arrival.receiver));
  });
}

TEST_F(Flush, WithoutCudasFailsAtThePeerTimeout) {
  const ScopedVariable timeout("WEFT_PEER_TIMEOUT", "5s");
  SimulateWithoutCudasFlush([] {
    Arrival arrival;
    Simulator().SetRefusals(2, {.reads = true});
    const Instant start = Clock::now();
    EXPECT_EQ(Outcome(arrival.receiver, arrival.StartFlush()), Result::kSystemError);
    EXPECT_NEAR(InSeconds(Clock::now() - start), 5, 0.5);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("a flush cannot read", "CUDA cannot flush"));
  });
}

// Closing makes the buffer inaccessible, so a late read crashes.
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
      EXPECT_LE(TakeWarnings().size(), state == PathState::kOpen ? 0 : 1);
    });
  }
}

TEST_F(Flush, WithAnotherRanksHandleForHostMemoryIsRefused) {
  SimulateGpuProtocols([] {
    Arrival arrival;
    Host carol{4};
    const Connection other(carol, carol, kLarge);
    const std::array<Plugin::Buffer, 1> buffers = {
        {{.data = arrival.receiver.address(), .size = kLarge, .memory = other.receiver->memory()}}};
    void* request = nullptr;
    EXPECT_EQ(arrival.bob.plugin().Flush(arrival.receiver.comm(), buffers, &request),
              Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("the memory handle of another comm"));
  });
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
