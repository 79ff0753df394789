// Atomics, alone and under contention.

#include <algorithm>
#include <numeric>
#include <thread>

#include "tests/onesided/transport_pair.h"

namespace weft::onesided {
namespace {

using Atomics = TransportPair;

TEST_F(Atomics, OfEveryKindAndWidthChangeOneWordAndFetchItsOldValue) {
  using enum Atomic::Kind;
  constexpr uint64_t kBefore = 0x1111'2222'ffff'fffe;
  constexpr uint64_t kOperand = 0x0300'0000'0000'0005;
  struct Case {
    Atomic atomic;
    size_t offset;
    uint64_t after;
  };
  TestRegion& words = MakeRegion(*bob, 24, kRemoteAtomic);
  for (const auto& [atomic, offset, after] : std::vector<Case>{
           {{kAdd, 8, kOperand}, 0, 0x1411'2223'0000'0003},
           {{kAdd, 4, kOperand}, 0, 0x1111'2222'0000'0003},
           {{kAdd, 4, kOperand}, 4, 0x1111'2227'ffff'fffe},
           {{kSwap, 8, kOperand}, 0, kOperand},
           {{kSwap, 4, kOperand}, 0, 0x1111'2222'0000'0005},
           {{kCompareSwap, 8, kOperand, kBefore}, 0, kOperand},
           {{kCompareSwap, 8, kOperand, 0xffff'fffe}, 0, kBefore},
           {{kCompareSwap, 4, kOperand, 0x7'1111'2222}, 4, 0x0000'0005'ffff'fffe},
           {{kCompareSwap, 4, kOperand, 0x1111'2222}, 0, kBefore},
       }) {
    for (const bool fetches : {true, false}) {
      words.word(1) = kBefore;
      uint64_t old = UINT64_MAX;
      Must(RunAtomic(words.at(8 + offset), atomic,
                     {AsLocal(old).bytes.first(fetches ? atomic.width : 0)}));
      EXPECT_EQ(words.word(1), after);
      EXPECT_EQ(words.word(0) | words.word(2), 0U);
      const uint64_t narrow = 0xffff'ffff'0000'0000 | kBefore >> (8 * offset);
      EXPECT_EQ(old, !fetches ? UINT64_MAX : atomic.width == 8 ? kBefore : narrow);
    }
  }
}

TEST_F(Atomics, ThatDoNotExistAreNotAvailable) {
  TestRegion& words = MakeRegion(*bob, 32);
  for (const auto& [offset, atomic] : std::vector<std::pair<size_t, Atomic>>{
           {0, {.width = 2, .operand = 1}},
           {0, {.width = 16, .operand = 1}},
           {0, {.kind = std::bit_cast<Atomic::Kind>(uint8_t{3}), .operand = 1}},
           {4, {.width = 8, .operand = 1}},
           {2, {.width = 4, .operand = 1}}}) {
    EXPECT_EQ(CodeOf(alice->PostAtomic(to_bob, words.at(offset), atomic)),
              StatusCode::kUnimplemented);
  }
  uint32_t narrow = 0;
  EXPECT_EQ(CodeOf(alice->PostAtomic(to_bob, words.at(), {.operand = 1}, AsLocal(narrow))),
            StatusCode::kInvalidArgument);
  ExpectUsable();
  EXPECT_TRUE(IsZero(words.bytes()));
}

TEST_F(Atomics, AreAppliedByTheNicOnlyOnCxi) {
  EXPECT_EQ(bob->atomics_coherent_with_cpu(), !IsCxi());
  if (!IsSimulated()) return;
  const uint64_t before = sim::Simulator().CountersOf(0).atomics;
  TestRegion& word = MakeRegion(*bob, 8);
  Must(RunAtomic(word.at(), {.operand = 1}));
  EXPECT_EQ(sim::Simulator().CountersOf(0).atomics - before, IsCxi() ? 1U : 0U);

  // A key with the wrong native-atomics flag gets no atomic applied.
  Rkey other = word.key();
  other.flags ^= Rkey::kNativeAtomics;
  const auto outcome = alice->PostAtomic(to_bob, {other, other.address}, {.operand = 1});
  EXPECT_FALSE((outcome.ok() ? alice->Flush() : outcome.status()).ok());
  EXPECT_EQ(word.word(0), 1U);
  runtime.TakeWarnings();
}

TEST_F(Atomics, AgreeWithTheTargetsCpuWhereTheySaySo) {
  if (!bob->atomics_coherent_with_cpu()) GTEST_SKIP() << "they do not say so";
  constexpr uint64_t kCount = 4000;
  TestRegion& word = MakeRegion(*bob, 8);
  std::atomic<bool> stop = false;
  uint64_t own = 0;
  std::thread cpu([&] {
    for (; !stop; ++own) word.word(0) += kCount + 1;
  });
  for (uint64_t i = 0; i < kCount; ++i) {
    RetryWhileBusy(*alice, [&] { return alice->PostAtomic(to_bob, word.at(), {.operand = 1}); });
  }
  const absl::Status flushed = alice->Flush();
  stop = true;
  cpu.join();
  Must(flushed);
  EXPECT_EQ(word.word(0), kCount + own * (kCount + 1));
}

constexpr size_t kContenders = 4;
constexpr size_t kTickets = test::kSanitized ? 5'000 : 100'000;

struct Counter {
  WorkerAddress worker_address;
  Rkey key;
};

std::vector<uint64_t> DrawTickets(TestRuntime& runtime, const Counter& counter) {
  std::vector<uint64_t> tickets(kTickets, UINT64_MAX);
  const auto transport = runtime.Open();
  Peer& peer = AddPeer(*transport, counter.worker_address);
  for (uint64_t& ticket : tickets) {
    RetryWhileBusy(*transport, [&] {
      return transport->PostAtomic(peer, {counter.key, counter.key.address}, {.operand = 1},
                                   AsLocal(ticket));
    });
  }
  Must(transport->Flush());
  return tickets;
}

void ExpectEachOnce(std::vector<uint64_t> tickets, const TestRegion& word) {
  std::vector<uint64_t> all(kContenders * kTickets);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::sort(tickets);
  EXPECT_TRUE(tickets == all);
  EXPECT_EQ(word.word(0), all.size());
}

// The process that owns the word makes no call meanwhile.
TEST(Contention, FourProcessesSeeEveryValueOfOneWordOnce) {
  if (IsSimulated()) GTEST_SKIP() << "the simulator reaches no other process";
  std::vector<test::ChildTest> contenders;
  while (contenders.size() < kContenders) {
    contenders.push_back(test::ChildTest::Start([](driver::BootstrapSocket& socket) {
      TestRuntime runtime;
      Must(socket.WriteAll(DrawTickets(runtime, Must(socket.Read<Counter>()))));
    }));
  }
  TestRuntime runtime;
  const auto owner = runtime.Open();
  const TestRegion word(*owner, 8, kRemoteAtomic);
  for (test::ChildTest& each : contenders)
    Must(each.socket.Write(Counter{owner->worker_address(), word.key()}));
  std::vector<uint64_t> tickets;
  for (test::ChildTest& each : contenders) {
    std::ranges::copy(Must(each.socket.ReadAll<uint64_t>(kTickets)), std::back_inserter(tickets));
    each.Finish();
  }
  ExpectEachOnce(tickets, word);
}

TEST(Contention, FourSimulatedRanksSeeEveryValueOfOneWordOnce) {
  if (!IsSimulated()) GTEST_SKIP() << "processes do this";
  TestRuntime runtime;
  const auto owner = runtime.Open();
  const TestRegion word(*owner, 8, kRemoteAtomic);
  std::array<std::vector<uint64_t>, kContenders> drawn;
  std::vector<std::thread> contenders;
  contenders.reserve(kContenders);
  for (std::vector<uint64_t>& own : drawn) {
    contenders.emplace_back(
        [&] { own = DrawTickets(runtime, {owner->worker_address(), word.key()}); });
  }
  for (std::thread& each : contenders) each.join();
  std::vector<uint64_t> tickets;
  for (const auto& own : drawn) std::ranges::copy(own, std::back_inserter(tickets));
  ExpectEachOnce(tickets, word);
}

}  // namespace
}  // namespace weft::onesided
