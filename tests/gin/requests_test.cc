#include <atomic>
#include <future>
#include <ranges>

#include "tests/cuda/control.h"
#include "tests/gin/test_team.h"
#include "tests/sim/control.h"

namespace weft::test {
namespace {

using Requests = OneSided;
using SimulatedFlush = OneSided;

TEST_F(Requests, AWeakSignalFollowsItsOwnPut) {
  constexpr size_t kSlot = 256 * kKiB;
  constexpr size_t kSlots = 8;
  TestTeam team(2);
  Window data(team, kSlots * kSlot);
  const Signals signals(team);
  std::vector<void*> requests;
  for (size_t slot = 0; slot < kSlots; ++slot) {
    data.Fill(0, slot * kSlot, kSlot >> 2 * slot, slot);
    const WindowOffset location = data.At(0, slot * kSlot);
    const Signal signal{.word = signals.At(0), .value = uint64_t{1} << slot, .strong = false};
    requests.push_back(team[0].Put({1, location, location, kSlot >> 2 * slot, signal}));
  }
  uint64_t seen = 0;
  Eventually([&] {
    for (const uint32_t rank : {0, 1}) {
      team[rank].Progress();
      const uint64_t fresh = signals.Word(1) & ~seen;
      for (size_t slot = 0; slot < kSlots; ++slot) {
        EXPECT_TRUE((fresh >> slot & 1) == 0 ||
                    data.Holds(1, slot * kSlot, kSlot >> 2 * slot, slot));
      }
      seen |= fresh;
    }
    return seen == (1 << kSlots) - 1;
  });
  for (void* request : requests) Must(team[0].Await(request));
}

TEST_F(Requests, AStrongSignalFollowsEarlierPutsWithWeakOnes) {
  constexpr size_t kSize = 2 * kMiB;
  TestTeam team(2);
  Window data(team, kSize);
  const Signals signals(team);
  for (uint64_t round = 1; round <= 8; ++round) {
    data.Fill(0, 0, kSize, round);
    void* put = team[0].Put({1, data.At(0), data.At(0), kSize, {{signals.At(0, 8), 1, false}}});
    Must(team[0].Await(team[0].Put({.rank = 1, .signal = {{signals.At(0)}}})));
    EXPECT_EQ(signals.Word(1), round);
    EXPECT_TRUE(data.Holds(1, 0, kSize, round));
    Must(team[0].Await(put));
  }
}

// More requests than the one-sided layer accepts by default, or has atomic buffers for.
TEST_F(Requests, NoneIsRefusedAndAnyMayBeTestedFirst) {
  constexpr size_t kCount = 5000;
  TestTeam team(2);
  Window data(team, 8 * kCount);
  const Signals signals(team);
  data.Fill(0, 0, 8 * kCount, 3);
  std::vector<void*> requests;
  for (size_t i = 0; i < kCount; ++i) {
    RmaOp put{1, data.At(0, 8 * i), data.At(0, 8 * i), 8};
    if (i % 2 == 1) put.signal = {signals.At(0)};
    requests.push_back(team[0].Put(put));
  }
  Must(team[0].Await(requests.back()));
  requests.pop_back();
  EXPECT_TRUE(data.Holds(1, 0, 8 * kCount, 3));
  for (void* request : requests | std::views::reverse) Must(team[0].Await(request));
  EXPECT_EQ(signals.Word(1), kCount / 2);
}

TEST_F(Requests, FlowWhileTheApplicationRegistersAndAsksForErrors) {
  TestTeam team(2);
  const Signals signals(team);
  std::atomic<bool> stop = false;
  const auto proxy = [&](uint32_t rank) {
    uint64_t sent = 0;
    for (; !stop || sent == 0; ++sent) {
      void* request = team[rank].Put({.rank = 1 - rank, .signal = {{signals.At(rank)}}});
      team[rank].Progress();
      Must(team[rank].Await(request));
    }
    return sent;
  };
  std::array proxies = {std::async(std::launch::async, proxy, 0),
                        std::async(std::launch::async, proxy, 1)};
  for (uint64_t round = 0; round < 10; ++round) {
    Window window(team, 4 * kKiB);
    window.Fill(1, 0, 100, round);
    Must(team[0].Await(team[0].Get({1, window.At(0), window.At(0), 100})));
    EXPECT_TRUE(window.Holds(0, 0, 100, round));
    EXPECT_FALSE(team[1].HasFailed());
  }
  stop = true;
  for (const uint32_t rank : {0, 1}) {
    const uint64_t sent = proxies[rank].get();
    EXPECT_EQ(signals.Word(1 - rank), sent);
  }
}

TEST_F(Requests, BadOnesAreRefusedWithTheReasonAndChangeNothing) {
  TestTeam team(2);
  Window data(team, 1000);
  Window gone(team, 8);
  const Signals signals(team);
  const WindowOffset stale = gone.At(0);
  Must(gone.Deregister(0));
  data.Fill(0, 0, 1000, 1);
  const WindowOffset start = data.At(0);
  const Signal odd{signals.At(0), 1, true, nccl::SignalOp{3}};
  const std::vector<std::pair<RmaOp, const char*>> cases = {
      {{2, start, start, 8}, "no rank 2 among 2"},
      {{1, start, start, 8, {}, 2}, "no context 2 among 2"},
      {{1, start, start, 8, {}, -1}, "no context -1"},
      {{1, data.At(0, 993), start, 8}, "source: 8 bytes at offset 993 lie outside the 1000"},
      {{1, start, data.At(0, 993), 8}, "destination: 8 bytes at offset 993"},
      {{1, start, data.At(0, UINT64_MAX), 2}, "lie outside"},
      {{1, data.At(0, 1), start, SIZE_MAX}, "lie outside"},
      {{1, {}, start, 8}, "source: the memory handle is not registered"},
      {{1, start, stale, 8}, "destination: the memory handle is not registered"},
      {{1, start, data.At(1), 8}, "is not registered with this group"},
      {{1, start, start, 8, {{signals.At(0, 64)}}}, "signal: 8 bytes at offset 64"},
      {{1, start, start, 8, {{signals.At(0, 4)}}}, "not aligned"},
      {{1, start, start, 8, {{WindowOffset()}}}, "signal: the memory handle"},
      {{1, start, start, 8, odd}, "no signal operation 3"},
  };
  for (const auto& [op, words] : cases) {
    void* request = &team;
    EXPECT_EQ(team[0].TryPut(op, &request), Result::kInvalidArgument) << words;
    EXPECT_EQ(request, nullptr);
    EXPECT_THAT(TakeWarnings(), OneWarningWith(words));
  }
  void* request = nullptr;
  EXPECT_EQ(team[0].TryGet({1, data.At(0, 999), start, 2}, &request), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("iget", "source", "that rank 1 has"));
  EXPECT_EQ(team[0].TryPut({1, start, start, 8}, nullptr), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("null"));
  EXPECT_EQ(team[0].Deregister(stale.window), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("not registered"));

  request = team[0].Put({.rank = 1, .signal = {{signals.At(0, 8)}}});
  Must(team[0].Await(request));
  EXPECT_TRUE(data.IsBlank(1, 0, 1000));
  EXPECT_EQ(signals.Word(1), 0);
  EXPECT_FALSE(team[0].HasFailed());

  void* successor = team[0].Put({.rank = 1});
  EXPECT_EQ(team[0].Await(request), Result::kInvalidArgument);
  EXPECT_EQ(team[0].Await(nullptr), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), testing::SizeIs(2));
  Must(team[0].Await(successor));
}

TEST_F(Requests, DeregisteringLetsThemEndFirst) {
  TestTeam team(2);
  Window data(team, kMiB);
  data.Fill(0, 0, kMiB, 9);
  void* request = team[0].Put({1, data.At(0), data.At(0), kMiB});
  Must(data.Deregister(0));
  data.block(0).RevokeAccess();
  EXPECT_TRUE(data.Holds(1, 0, kMiB, 9));
  Must(team[0].Await(request));
}

// NCCL frees the source of its inline puts next.
TEST_F(Requests, DestroyingTheirContextLetsThemEndFirst) {
  TestTeam team(2);
  Window source(team, kMiB, Memory::kHost);
  Window target(team, kMiB);
  source.Fill(0, 0, kMiB, 4);
  team[0].Put({1, source.At(0), target.At(0), kMiB});
  Must(team[0].WithTable(
      [&](auto& table) { return table.destroyContext(std::exchange(team[0].gin_context, {})); }));
  source.block(0).RevokeAccess();
  EXPECT_TRUE(target.Holds(1, 0, kMiB, 4));
}

bool IsUnflushed(Window& window, uint32_t rank) {
  const MemoryBuffer& block = window.block(rank);
  return cuda::Driver().HasUnflushedWrites({block.address(), block.bytes().size()});
}

TEST_F(SimulatedFlush, CoversEveryRailAndGetsThatAreStillUnderWay) {
  const ScopedEnv protocol("WEFT_PROTOCOL", "rdma");
  const ScopedEnv rails("WEFT_RAILS", "2");
  TestTeam team(2);
  Window data(team, 4 * kMiB);
  data.Fill(1, 0, 4 * kMiB, 2);
  Must(team[0].Await(team[0].Get({1, data.At(0), data.At(0), 2 * kMiB})));
  EXPECT_TRUE(IsUnflushed(data, 0));
  void* get = team[0].Get({1, data.At(0), data.At(0), 4 * kMiB});
  Must(team[0].Await(team[0].Flush()));
  EXPECT_TRUE(data.Holds(0, 0, 4 * kMiB, 2));
  EXPECT_FALSE(IsUnflushed(data, 0));
  Must(team[0].Await(get));
  EXPECT_GT(sim::Simulator().CountersOf(1).reads, 0);
}

TEST_F(SimulatedFlush, APutOfAWordOntoItselfActsAsAFlush) {
  const ScopedEnv protocol("WEFT_PROTOCOL", "rdma");
  const ScopedEnv rails("WEFT_RAILS", "2");
  for (const char* by_cuda : {"0", "1"}) {
    const ScopedEnv way("WEFT_CUDA_FLUSH_ENABLE", by_cuda);
    TestTeam team(2);
    Window data(team, 4 * kMiB);
    Window word(team, 16);
    Must(team[1].Await(team[1].Put({0, data.At(1), data.At(1), 4 * kMiB})));
    EXPECT_TRUE(IsUnflushed(data, 0));
    cuda::Driver().TakeCalls();
    Must(team[0].Await(team[0].Put({0, word.At(0, 8), word.At(0, 8), 8})));
    EXPECT_FALSE(IsUnflushed(data, 0));
    // NCCL's thread has no CUDA context.
    const std::vector<std::string> calls = cuda::Driver().TakeCalls();
    EXPECT_EQ(std::ranges::count(calls, "cuCtxSetCurrent") != 0, *by_cuda == '1');
  }
}

}  // namespace
}  // namespace weft::test
