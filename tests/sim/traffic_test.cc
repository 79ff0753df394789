// How each provider model moves data, and how a test controls that.

#include <algorithm>
#include <array>
#include <deque>

#include "tests/sim/endpoint_pair.h"

namespace weft::sim {
namespace {

class Traffic : public testing::Test, public EndpointPair {};

// Returns the first byte of each of 64 messages, in the order in which they matched receives.
std::vector<std::byte> ArrivalOrder(const EndpointConfig& config, const Faults& faults,
                                    uint64_t seed) {
  constexpr size_t kCount = 64;
  EndpointPair pair(config, faults, seed);
  for (size_t i = 0; i < kCount; ++i) {
    pair.alice.memory[i] = static_cast<std::byte>(i);
    EXPECT_EQ(RetryOnEagain([&] { return pair.bob.Receive(i, 1); }), 0);
    EXPECT_EQ(RetryOnEagain([&] { return pair.alice.Send(pair.to_bob, i, 1); }), 0);
  }
  pair.Drain();
  EXPECT_EQ(pair.bob_completions.size(), kCount);
  return {pair.bob.memory.begin(), pair.bob.memory.begin() + kCount};
}

TEST_F(Traffic, ASendIsReadWhenItIsDeliveredAndAnInjectAtOnce) {
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(bob.Receive(8, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 3), 0);
  ASSERT_EQ(fi_inject(alice.endpoint.get(), alice.memory.data(), 3, to_bob), 0);
  alice.memory[0] = kMark;
  EXPECT_EQ(AwaitResult(), 0);
  ASSERT_EQ(bob_completions.size(), 2U);
  EXPECT_EQ(bob_completions[0].len, 3U);
  EXPECT_EQ(bob_completions[0].flags, FI_MSG | FI_RECV);
  EXPECT_EQ(bob.memory[0], kMark);
  EXPECT_NE(bob.memory[8], kMark);
  EXPECT_EQ(Simulator().CountersOf(0).sends, 2U);
  EXPECT_EQ(Simulator().CountersOf(0).injects, 1U);
}

TEST_F(Traffic, AMessageWaitsForItsReceiveAndIsTruncatedToFitIt) {
  std::ranges::fill(alice.memory, kMark);
  for (const size_t size : {size_t{100}, IsModel("efa-direct") ? size_t{8192} : size_t{20000}}) {
    const bool buffered = size == 100 && !IsModel("efa-direct");
    ASSERT_EQ(alice.Send(to_bob, 0, size), 0);
    EXPECT_EQ(AwaitResult(), buffered ? 0 : -1);
    ASSERT_EQ(bob.Receive(0, size - 1), 0);
    EXPECT_EQ(AwaitResult(), buffered ? -1 : (IsModel("efa-direct") ? FI_EMSGSIZE : 0));
    EXPECT_EQ(bob_completions.back().err, FI_ETRUNC);
    EXPECT_EQ(static_cast<size_t>(std::ranges::count(bob.memory, kMark)), size - 1);
  }
  EXPECT_EQ(Simulator().CountersOf(1).unexpected, 2U);
}

TEST(Tags, ChooseTheReceiveAndOneThatIsUnmatchedCanBeCancelled) {
  EndpointPair pair({.caps = IsModel("efa-direct") ? FI_MSG : FI_MSG | FI_TAGGED});
  TestEndpoint& bob = pair.bob;
  if (IsModel("efa-direct")) {
    EXPECT_EQ(fi_cancel(&bob.endpoint->fid, bob.NextContext()), -FI_ENOSYS);
    return;
  }
  const std::array contexts = {bob.NextContext(), bob.NextContext()};
  for (const uint64_t tag : {0U, 1U}) {
    ASSERT_EQ(fi_trecv(bob.endpoint.get(), nullptr, 0, nullptr, 0, tag, 0xf0, contexts[tag]), 0);
  }
  ASSERT_EQ(fi_tinject(pair.alice.endpoint.get(), nullptr, 0, pair.to_bob, 0x31), 0);
  pair.Drain();
  for (void* context : contexts) EXPECT_EQ(fi_cancel(&bob.endpoint->fid, context), 0);
  pair.Drain();
  ASSERT_EQ(pair.bob_completions.size(), 2U);
  EXPECT_EQ(pair.bob_completions[0].op_context, contexts[1]);
  EXPECT_EQ(pair.bob_completions[1].op_context, contexts[0]);
  EXPECT_EQ(pair.bob_completions[1].err, FI_ECANCELED);
}

TEST_F(Traffic, AWriteLandsWithItsImmediateAndCanBeReadBack) {
  std::vector<LandedWrite> seen;
  Simulator().ObserveWrites([&](const LandedWrite& write) { seen.push_back(write); });
  alice.memory[4] = kMark;
  const uint64_t flags = IsModel("cxi") ? FI_DELIVERY_COMPLETE : FI_REMOTE_CQ_DATA;
  EXPECT_EQ(alice.Write(to_bob, 5, bob.RemoteAddress(100), bob.key(), flags, 77), 0);
  EXPECT_EQ(AwaitResult(), 0);
  Simulator().ObserveWrites(nullptr);
  ASSERT_EQ(seen.size(), 1U);
  EXPECT_EQ(std::tuple(seen[0].nic, seen[0].target, seen[0].length, seen[0].has_immediate),
            std::tuple(0, &bob.memory[100], 5U, !IsModel("cxi")));
  EXPECT_EQ(Simulator().CountersOf(0).bytes_written, 5U);
  ASSERT_EQ(bob_completions.size(), IsModel("cxi") ? 0U : 1U);
  for (const fi_cq_err_entry& entry : bob_completions) {
    EXPECT_EQ(std::tuple(entry.flags, entry.data, entry.len),
              std::tuple(FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, 77U, 5U));
  }
  ASSERT_EQ(fi_read(alice.endpoint.get(), &alice.memory[9], 1, alice.descriptor(), to_bob,
                    bob.RemoteAddress(104), bob.key(), alice.NextContext()),
            0);
  EXPECT_EQ(AwaitResult(), 0);
  EXPECT_EQ(alice.memory[9], kMark);
}

TEST(Completion, OfAWriteMayComeBeforeItsBytesUnlessDeliveryIsAskedForAndHonoured) {
  const auto comes_early = [](uint64_t flags) {
    EndpointPair pair({}, {.delay = 1, .busy = 0});
    pair.alice.memory[0] = kMark;
    EXPECT_EQ(pair.alice.Write(pair.to_bob, 1, pair.bob.RemoteAddress(0), pair.bob.key(), flags),
              0);
    // Only an emulated write needs its target to poll.
    for (int polls = 0; !pair.alice.Poll(); ++polls) {
      if (polls > 50) pair.bob.Poll();
    }
    const bool early = pair.bob.memory[0] != kMark;
    pair.alice.memory[0] = {};
    pair.Drain();
    EXPECT_EQ(pair.bob.memory[0], kMark);
    return early;
  };
  EXPECT_EQ(comes_early(0), !IsModel("efa") && !IsModel("efa-direct"));
  EXPECT_EQ(comes_early(FI_DELIVERY_COMPLETE), IsModel("verbs"));
}

TEST(Order, HoldsOnlyWhereItIsGranted) {
  EXPECT_EQ(std::ranges::is_sorted(ArrivalOrder({}, {}, 1)), IsModel("verbs"));
  EXPECT_TRUE(IsModel("efa-direct") ||
              std::ranges::is_sorted(ArrivalOrder({.msg_order = FI_ORDER_SAS}, {}, 1)));
}

TEST(Seed, FixesTheTrace) {
  const auto trace = [](uint64_t seed) {
    ArrivalOrder({}, {.busy = 0.2}, seed);
    return Simulator().TraceHash();
  };
  const uint64_t first = trace(1);
  EXPECT_NE(trace(2), first);
  EXPECT_EQ(trace(1), first);
  EXPECT_EQ(Simulator().OpenObjects(), 0U);
}

TEST_F(Traffic, ClosingTheSourceTakesItsBufferBack) {
  alice.memory[0] = kMark;
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  alice.Close();
  EXPECT_EQ(AwaitResult(), -1);
  EXPECT_NE(bob.memory[0], kMark);
}

TEST(Scale, EveryOneOf256RanksReachesAllOnTwoEndpoints) {
  // A sanitizer makes it some ten times slower.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  constexpr size_t kRanks = 32;
#else
  constexpr size_t kRanks = 256;
#endif
  Simulator().Reset(1, {});
  const size_t heap = Simulator().HeapBytes();
  std::deque<TestEndpoint> ranks;
  std::vector<Fid<fid_ep>> senders;
  for (size_t rank = 0; rank < kRanks; ++rank) {
    TestEndpoint& ep = ranks.emplace_back(
        EndpointConfig{.memory_size = 2 * kRanks, .nic = static_cast<int>(rank % 8)});
    senders.push_back(ep.OpenEndpoint());
    for (size_t i = 0; i < 2 * kRanks; ++i)
      ASSERT_EQ(RetryOnEagain([&] { return ep.Receive(i, 1); }), 0);
  }
  for (size_t rank = 0; rank < kRanks; ++rank) {
    const auto name = static_cast<std::byte>(rank);
    for (const TestEndpoint& peer : ranks) {
      const fi_addr_t to = ranks[rank].InsertAddress(*peer.endpoint);
      for (fid_ep* from : {ranks[rank].endpoint.get(), senders[rank].get()}) {
        ASSERT_EQ(RetryOnEagain([&] { return fi_inject(from, &name, 1, to); }), 0);
      }
    }
  }
  for (TestEndpoint& ep : ranks) {
    for (size_t received = 0; received < 2 * kRanks;) received += ep.Poll() ? 1 : 0;
    std::ranges::sort(ep.memory);
    for (size_t i = 0; i < 2 * kRanks; ++i) ASSERT_EQ(ep.memory[i], static_cast<std::byte>(i / 2));
  }
  EXPECT_EQ(Simulator().OpenObjects(), 7 * kRanks);
  EXPECT_GT(Simulator().HeapBytes(), heap);
}

}  // namespace
}  // namespace weft::sim
