#include <atomic>
#include <future>
#include <ranges>

#include "tests/cuda/control.h"
#include "tests/sim/control.h"
#include "tests/team/squad.h"

namespace weft::test {
namespace {

using Requests = OneSided;
using SimulatedFlush = OneSided;

TEST_F(Requests, AWeakSignalVouchesForItsOwnPut) {
  constexpr size_t kSlot = 256 * kKiB;
  constexpr size_t kSlots = 8;
  Squad squad(2);
  Window data(squad, kSlots * kSlot);
  const Signals signals(squad);
  std::vector<void*> requests;
  for (size_t slot = 0; slot < kSlots; ++slot) {
    data.Fill(0, slot * kSlot, kSlot >> 2 * slot, slot);
    const Spot spot = data.At(0, slot * kSlot);
    const Signal signal{.word = signals.At(0), .value = uint64_t{1} << slot, .strong = false};
    requests.push_back(squad[0].Put({1, spot, spot, kSlot >> 2 * slot, signal}));
  }
  uint64_t seen = 0;
  Eventually([&] {
    for (const uint32_t rank : {0, 1}) {
      squad[rank].Progress();
      const uint64_t fresh = signals.Word(1) & ~seen;
      for (size_t slot = 0; slot < kSlots; ++slot) {
        EXPECT_TRUE((fresh >> slot & 1) == 0 ||
                    data.Holds(1, slot * kSlot, kSlot >> 2 * slot, slot));
      }
      seen |= fresh;
    }
    return seen == (1 << kSlots) - 1;
  });
  for (void* request : requests) Must(squad[0].Await(request));
}

TEST_F(Requests, AStrongSignalVouchesForEarlierPutsWithWeakOnes) {
  constexpr size_t kSize = 2 * kMiB;
  Squad squad(2);
  Window data(squad, kSize);
  const Signals signals(squad);
  for (uint64_t round = 1; round <= 8; ++round) {
    data.Fill(0, 0, kSize, round);
    void* put = squad[0].Put({1, data.At(0), data.At(0), kSize, {{signals.At(0, 8), 1, false}}});
    Must(squad[0].Await(squad[0].Put({.rank = 1, .signal = {{signals.At(0)}}})));
    EXPECT_EQ(signals.Word(1), round);
    EXPECT_TRUE(data.Holds(1, 0, kSize, round));
    Must(squad[0].Await(put));
  }
}

// More requests than the one-sided layer accepts by default, or has atomic buffers for.
TEST_F(Requests, NoneIsRefusedAndAnyMayBeTestedFirst) {
  constexpr size_t kCount = 5000;
  Squad squad(2);
  Window data(squad, 8 * kCount);
  const Signals signals(squad);
  data.Fill(0, 0, 8 * kCount, 3);
  std::vector<void*> requests;
  for (size_t i = 0; i < kCount; ++i) {
    Move put{1, data.At(0, 8 * i), data.At(0, 8 * i), 8};
    if (i % 2 == 1) put.signal = {signals.At(0)};
    requests.push_back(squad[0].Put(put));
  }
  Must(squad[0].Await(requests.back()));
  requests.pop_back();
  EXPECT_TRUE(data.Holds(1, 0, 8 * kCount, 3));
  for (void* request : requests | std::views::reverse) Must(squad[0].Await(request));
  EXPECT_EQ(signals.Word(1), kCount / 2);
}

TEST_F(Requests, FlowWhileTheApplicationRegistersAndAsksForErrors) {
  Squad squad(2);
  const Signals signals(squad);
  std::atomic<bool> stop = false;
  const auto proxy = [&](uint32_t rank) {
    uint64_t sent = 0;
    for (; !stop || sent == 0; ++sent) {
      void* request = squad[rank].Put({.rank = 1 - rank, .signal = {{signals.At(rank)}}});
      squad[rank].Progress();
      Must(squad[rank].Await(request));
    }
    return sent;
  };
  std::array proxies = {std::async(std::launch::async, proxy, 0),
                        std::async(std::launch::async, proxy, 1)};
  for (uint64_t round = 0; round < 10; ++round) {
    Window window(squad, 4 * kKiB);
    window.Fill(1, 0, 100, round);
    Must(squad[0].Await(squad[0].Get({1, window.At(0), window.At(0), 100})));
    EXPECT_TRUE(window.Holds(0, 0, 100, round));
    EXPECT_FALSE(squad[1].HasFailed());
  }
  stop = true;
  for (const uint32_t rank : {0, 1}) {
    const uint64_t sent = proxies[rank].get();
    EXPECT_EQ(signals.Word(1 - rank), sent);
  }
}

TEST_F(Requests, BadOnesAreRefusedWithTheReasonAndChangeNothing) {
  Squad squad(2);
  Window data(squad, 1000);
  Window gone(squad, 8);
  const Signals signals(squad);
  const Spot stale = gone.At(0);
  Must(gone.Deregister(0));
  data.Fill(0, 0, 1000, 1);
  const Spot start = data.At(0);
  const Signal odd{signals.At(0), 1, true, nccl::SignalOperation{3}};
  const std::vector<std::pair<Move, const char*>> cases = {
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
      {{1, start, start, 8, {{Spot()}}}, "signal: the memory handle"},
      {{1, start, start, 8, odd}, "no signal operation 3"},
  };
  for (const auto& [move, words] : cases) {
    void* request = &squad;
    EXPECT_EQ(squad[0].TryPut(move, &request), Result::kInvalidArgument) << words;
    EXPECT_EQ(request, nullptr);
    EXPECT_THAT(TakeWarnings(), OneWarningWith(words));
  }
  void* request = nullptr;
  EXPECT_EQ(squad[0].TryGet({1, data.At(0, 999), start, 2}, &request), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("iget", "source", "that rank 1 has"));
  EXPECT_EQ(squad[0].TryPut({1, start, start, 8}, nullptr), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("null"));
  EXPECT_EQ(squad[0].Deregister(stale.window), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("not registered"));

  request = squad[0].Put({.rank = 1, .signal = {{signals.At(0, 8)}}});
  Must(squad[0].Await(request));
  EXPECT_TRUE(data.IsBlank(1, 0, 1000));
  EXPECT_EQ(signals.Word(1), 0);
  EXPECT_FALSE(squad[0].HasFailed());

  void* successor = squad[0].Put({.rank = 1});
  EXPECT_EQ(squad[0].Await(request), Result::kInvalidArgument);
  EXPECT_EQ(squad[0].Await(nullptr), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), testing::SizeIs(2));
  Must(squad[0].Await(successor));
}

TEST_F(Requests, DeregisteringLetsThemEndFirst) {
  Squad squad(2);
  Window data(squad, kMiB);
  data.Fill(0, 0, kMiB, 9);
  void* request = squad[0].Put({1, data.At(0), data.At(0), kMiB});
  Must(data.Deregister(0));
  data.block(0).TakeAway();
  EXPECT_TRUE(data.Holds(1, 0, kMiB, 9));
  Must(squad[0].Await(request));
}

// NCCL frees the source of its inline puts next.
TEST_F(Requests, DestroyingTheirContextLetsThemEndFirst) {
  Squad squad(2);
  Window source(squad, kMiB, Memory::kHost);
  Window target(squad, kMiB);
  source.Fill(0, 0, kMiB, 4);
  squad[0].Put({1, source.At(0), target.At(0), kMiB});
  Must(squad[0].With(
      [&](auto& table) { return table.destroy_context(std::exchange(squad[0].lane, {})); }));
  source.block(0).TakeAway();
  EXPECT_TRUE(target.Holds(1, 0, kMiB, 4));
}

bool Unflushed(Window& window, uint32_t rank) {
  const Block& block = window.block(rank);
  return cuda::Driver().HasUnflushedWrites({block.address(), block.bytes().size()});
}

TEST_F(SimulatedFlush, CoversEveryRailAndGetsThatAreStillUnderWay) {
  const ScopedVariable protocol("WEFT_PROTOCOL", "rdma");
  const ScopedVariable rails("WEFT_RAILS", "2");
  Squad squad(2);
  Window data(squad, 4 * kMiB);
  data.Fill(1, 0, 4 * kMiB, 2);
  Must(squad[0].Await(squad[0].Get({1, data.At(0), data.At(0), 2 * kMiB})));
  EXPECT_TRUE(Unflushed(data, 0));
  void* get = squad[0].Get({1, data.At(0), data.At(0), 4 * kMiB});
  Must(squad[0].Await(squad[0].Flush()));
  EXPECT_TRUE(data.Holds(0, 0, 4 * kMiB, 2));
  EXPECT_FALSE(Unflushed(data, 0));
  Must(squad[0].Await(get));
  EXPECT_GT(sim::Simulator().CountersOf(1).reads, 0);
}

TEST_F(SimulatedFlush, APutOfAWordOntoItselfIsOne) {
  const ScopedVariable protocol("WEFT_PROTOCOL", "rdma");
  const ScopedVariable rails("WEFT_RAILS", "2");
  for (const char* by_cuda : {"0", "1"}) {
    const ScopedVariable way("WEFT_CUDA_FLUSH_ENABLE", by_cuda);
    Squad squad(2);
    Window data(squad, 4 * kMiB);
    Window word(squad, 16);
    Must(squad[1].Await(squad[1].Put({0, data.At(1), data.At(1), 4 * kMiB})));
    EXPECT_TRUE(Unflushed(data, 0));
    cuda::Driver().TakeCalls();
    Must(squad[0].Await(squad[0].Put({0, word.At(0, 8), word.At(0, 8), 8})));
    EXPECT_FALSE(Unflushed(data, 0));
    // NCCL's thread has no CUDA context.
    const std::vector<std::string> calls = cuda::Driver().TakeCalls();
    EXPECT_EQ(std::ranges::count(calls, "cuCtxSetCurrent") != 0, *by_cuda == '1');
  }
}

}  // namespace
}  // namespace weft::test
