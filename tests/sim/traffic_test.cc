// How each provider model moves data, and how a test controls that.

#include <algorithm>
#include <array>
#include <deque>

#include "tests/sim/two_ports.h"

namespace weft::sim {
namespace {

class Traffic : public testing::Test, public TwoPorts {};

// Returns the first byte of each of 64 messages, in the order in which they matched receives.
std::vector<std::byte> ArrivalOrder(const Needs& needs, const Faults& faults, uint64_t seed) {
  constexpr size_t kCount = 64;
  TwoPorts ports(needs, faults, seed);
  for (size_t i = 0; i < kCount; ++i) {
    ports.alice.memory[i] = static_cast<std::byte>(i);
    EXPECT_EQ(Insist([&] { return ports.bob.Receive(i, 1); }), 0);
    EXPECT_EQ(Insist([&] { return ports.alice.Send(ports.to_bob, i, 1); }), 0);
  }
  ports.Settle();
  EXPECT_EQ(ports.at_bob.size(), kCount);
  return {ports.bob.memory.begin(), ports.bob.memory.begin() + kCount};
}

TEST_F(Traffic, ASendIsReadWhenItIsDeliveredAndAnInjectAtOnce) {
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(bob.Receive(8, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 3), 0);
  ASSERT_EQ(fi_inject(alice.endpoint.get(), alice.memory.data(), 3, to_bob), 0);
  alice.memory[0] = kMark;
  EXPECT_EQ(Outcome(), 0);
  ASSERT_EQ(at_bob.size(), 2U);
  EXPECT_EQ(at_bob[0].len, 3U);
  EXPECT_EQ(at_bob[0].flags, FI_MSG | FI_RECV);
  EXPECT_EQ(bob.memory[0], kMark);
  EXPECT_NE(bob.memory[8], kMark);
  EXPECT_EQ(Simulator().CountersOf(0).sends, 2U);
  EXPECT_EQ(Simulator().CountersOf(0).injects, 1U);
}

TEST_F(Traffic, AMessageWaitsForItsReceiveAndIsCutToFitIt) {
  std::ranges::fill(alice.memory, kMark);
  for (const size_t size : {size_t{100}, Plays("efa-direct") ? size_t{8192} : size_t{20000}}) {
    const bool copied_aside = size == 100 && !Plays("efa-direct");
    ASSERT_EQ(alice.Send(to_bob, 0, size), 0);
    EXPECT_EQ(Outcome(), copied_aside ? 0 : -1);
    ASSERT_EQ(bob.Receive(0, size - 1), 0);
    EXPECT_EQ(Outcome(), copied_aside ? -1 : (Plays("efa-direct") ? FI_EMSGSIZE : 0));
    EXPECT_EQ(at_bob.back().err, FI_ETRUNC);
    EXPECT_EQ(static_cast<size_t>(std::ranges::count(bob.memory, kMark)), size - 1);
  }
  EXPECT_EQ(Simulator().CountersOf(1).unexpected, 2U);
}

TEST(Tags, ChooseTheReceiveAndOneThatIsUnmatchedCanBeCancelled) {
  TwoPorts ports({.caps = Plays("efa-direct") ? FI_MSG : FI_MSG | FI_TAGGED});
  Port& bob = ports.bob;
  if (Plays("efa-direct")) {
    EXPECT_EQ(fi_cancel(&bob.endpoint->fid, bob.Context()), -FI_ENOSYS);
    return;
  }
  const std::array contexts = {bob.Context(), bob.Context()};
  for (const uint64_t tag : {0U, 1U}) {
    ASSERT_EQ(fi_trecv(bob.endpoint.get(), nullptr, 0, nullptr, 0, tag, 0xf0, contexts[tag]), 0);
  }
  ASSERT_EQ(fi_tinject(ports.alice.endpoint.get(), nullptr, 0, ports.to_bob, 0x31), 0);
  ports.Settle();
  for (void* context : contexts) EXPECT_EQ(fi_cancel(&bob.endpoint->fid, context), 0);
  ports.Settle();
  ASSERT_EQ(ports.at_bob.size(), 2U);
  EXPECT_EQ(ports.at_bob[0].op_context, contexts[1]);
  EXPECT_EQ(ports.at_bob[1].op_context, contexts[0]);
  EXPECT_EQ(ports.at_bob[1].err, FI_ECANCELED);
}

TEST_F(Traffic, AWriteLandsWithItsImmediateAndCanBeReadBack) {
  std::vector<LandedWrite> seen;
  Simulator().ObserveWrites([&](const LandedWrite& write) { seen.push_back(write); });
  alice.memory[4] = kMark;
  const uint64_t flags = Plays("cxi") ? FI_DELIVERY_COMPLETE : FI_REMOTE_CQ_DATA;
  EXPECT_EQ(alice.Write(to_bob, 5, bob.RemoteAddress(100), bob.key(), flags, 77), 0);
  EXPECT_EQ(Outcome(), 0);
  Simulator().ObserveWrites(nullptr);
  ASSERT_EQ(seen.size(), 1U);
  EXPECT_EQ(std::tuple(seen[0].nic, seen[0].target, seen[0].length, seen[0].has_immediate),
            std::tuple(0, &bob.memory[100], 5U, !Plays("cxi")));
  EXPECT_EQ(Simulator().CountersOf(0).bytes_written, 5U);
  ASSERT_EQ(at_bob.size(), Plays("cxi") ? 0U : 1U);
  for (const fi_cq_err_entry& entry : at_bob) {
    EXPECT_EQ(std::tuple(entry.flags, entry.data, entry.len),
              std::tuple(FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, 77U, 5U));
  }
  ASSERT_EQ(fi_read(alice.endpoint.get(), &alice.memory[9], 1, alice.descriptor(), to_bob,
                    bob.RemoteAddress(104), bob.key(), alice.Context()),
            0);
  EXPECT_EQ(Outcome(), 0);
  EXPECT_EQ(alice.memory[9], kMark);
}

TEST(Completion, OfAWriteMayComeBeforeItsBytesUnlessDeliveryIsAskedForAndHonoured) {
  const auto comes_early = [](uint64_t flags) {
    TwoPorts ports({}, {.delay = 1, .busy = 0});
    ports.alice.memory[0] = kMark;
    EXPECT_EQ(
        ports.alice.Write(ports.to_bob, 1, ports.bob.RemoteAddress(0), ports.bob.key(), flags), 0);
    // Only an emulated write needs its target to poll.
    for (int polls = 0; !ports.alice.Poll(); ++polls) {
      if (polls > 50) ports.bob.Poll();
    }
    const bool early = ports.bob.memory[0] != kMark;
    ports.alice.memory[0] = {};
    ports.Settle();
    EXPECT_EQ(ports.bob.memory[0], kMark);
    return early;
  };
  EXPECT_EQ(comes_early(0), !Plays("efa") && !Plays("efa-direct"));
  EXPECT_EQ(comes_early(FI_DELIVERY_COMPLETE), Plays("verbs"));
}

TEST(Order, HoldsOnlyWhereItIsGranted) {
  EXPECT_EQ(std::ranges::is_sorted(ArrivalOrder({}, {}, 1)), Plays("verbs"));
  EXPECT_TRUE(Plays("efa-direct") ||
              std::ranges::is_sorted(ArrivalOrder({.orders = FI_ORDER_SAS}, {}, 1)));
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
  alice.Shut();
  EXPECT_EQ(Outcome(), -1);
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
  std::deque<Port> ranks;
  std::vector<Fid<fid_ep>> senders;
  for (size_t rank = 0; rank < kRanks; ++rank) {
    Port& port =
        ranks.emplace_back(Needs{.memory_size = 2 * kRanks, .nic = static_cast<int>(rank % 8)});
    senders.push_back(port.OpenEndpoint());
    for (size_t i = 0; i < 2 * kRanks; ++i)
      ASSERT_EQ(Insist([&] { return port.Receive(i, 1); }), 0);
  }
  for (size_t rank = 0; rank < kRanks; ++rank) {
    const auto name = static_cast<std::byte>(rank);
    for (const Port& peer : ranks) {
      const fi_addr_t to = ranks[rank].Insert(*peer.endpoint);
      for (fid_ep* from : {ranks[rank].endpoint.get(), senders[rank].get()}) {
        ASSERT_EQ(Insist([&] { return fi_inject(from, &name, 1, to); }), 0);
      }
    }
  }
  for (Port& port : ranks) {
    for (size_t heard = 0; heard < 2 * kRanks;) heard += port.Poll() ? 1 : 0;
    std::ranges::sort(port.memory);
    for (size_t i = 0; i < 2 * kRanks; ++i)
      ASSERT_EQ(port.memory[i], static_cast<std::byte>(i / 2));
  }
  EXPECT_EQ(Simulator().OpenObjects(), 7 * kRanks);
  EXPECT_GT(Simulator().HeapBytes(), heap);
}

}  // namespace
}  // namespace weft::sim
