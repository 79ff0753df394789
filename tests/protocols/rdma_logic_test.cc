// The parts of the rdma protocol that do no I/O.

#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "protocols/link/stripes.h"
#include "protocols/rdma/ordered_copy.h"
#include "protocols/rdma/slot_table.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

using link::Load;
using link::ShareOut;
using link::Shares;
using rdma::Slot;

TEST(Stripes, FollowRatesAndBacklogs) {
  EXPECT_EQ(ShareOut(4096, 128, std::array{Load{0, 3}, Load{0, 1}}), (Shares{3072, 1024}));
  EXPECT_EQ(ShareOut(4096, 128, std::array{Load{1024, 1}, Load{0, 1}}), (Shares{1536, 2560}));
  EXPECT_EQ(ShareOut(4096, 128, std::array{Load{9000, 1}, Load{0, 1}}), (Shares{0, 4096}));
  EXPECT_EQ(ShareOut(4096, 4096, std::array{Load{0, 1}, Load{4096, 3}}), (Shares{0, 4096}));
}

TEST(Stripes, GiveAChanceToAPathThatIsUnmeasuredOrSeemedDead) {
  EXPECT_EQ(ShareOut(4096, 128, std::array{Load{0, 1e9}, Load{0, 0}}), (Shares{2048, 2048}));
  EXPECT_GT(ShareOut(1 << 20, 1 << 17, std::array{Load{0, 1e9}, Load{0, 1}})[1], 0);
}

TEST(Stripes, AlwaysAddUpAndStartOn128ByteBoundaries) {
  std::mt19937_64 random(1);
  const auto any_below = [&random](int bits) { return random() % (1ULL << random() % bits); };
  for (int round = 0; round < 20000; ++round) {
    std::vector<Load> loads(1 + random() % 8);
    for (Load& load : loads) load = {any_below(34), static_cast<double>(any_below(40))};
    const size_t size = 1 + any_below(31);
    const size_t min_stripe = any_below(22);
    size_t offset = 0;
    size_t pieces = 0;
    const Shares shares = ShareOut(size, min_stripe, loads);
    for (const size_t share : std::span(shares).first(loads.size())) {
      ASSERT_TRUE(share == 0 || offset % 128 == 0) << round;
      offset += share;
      pieces += share != 0 ? 1 : 0;
    }
    ASSERT_EQ(offset, size) << round;
    ASSERT_TRUE(pieces == 1 || pieces * min_stripe <= size) << round;
  }
}

TEST(Gauge, CountsOnlyBusyTimeAndForgets) {
  using namespace std::chrono_literals;
  link::Gauge gauge;
  Instant now;
  const auto deliver = [&](Duration each) {
    for (int i = 0; i < 500; ++i) {
      gauge.OnGiven(1000, now += 1s);
      gauge.OnDelivered(1000, now += each);
    }
    return gauge.load().bytes_per_second;
  };
  EXPECT_NEAR(deliver(1ms), 1e6, 1e3);
  EXPECT_NEAR(deliver(4ms), 25e4, 1e3);
  EXPECT_EQ(gauge.load().backlog, 0);
}

TEST(SlotTable, ANameThatWasGivenBackFindsNothingAndAFullTableGivesNone) {
  rdma::SlotTable<int> table(2);
  int thing = 0;
  const Slot kept = table.Name(thing);
  const Slot stale = table.Name(thing);
  EXPECT_EQ(table.Name(thing), Slot::kNone);
  table.GiveBack(stale);
  for (int reuse = 1; reuse < 256; ++reuse) {
    const Slot slot = table.Name(thing);
    ASSERT_EQ(table.Find(rdma::Immediate::Decode(rdma::Immediate{slot, 8, 0}.Encode()).slot),
              &thing);
    ASSERT_EQ(table.Find(stale), nullptr);
    table.GiveBack(slot);
  }
  EXPECT_EQ(table.Find(kept), &thing);
  EXPECT_EQ(table.Find(Slot::kNone), nullptr);
}

TEST(Ordinals, CompareAcrossTheWrap) {
  const auto last = rdma::Ordinal{65535};
  EXPECT_EQ(last + 3, rdma::Ordinal{2});
  EXPECT_EQ((last + 3) - last, 3);
  EXPECT_EQ(last - (last + 3), -3);
}

TEST(OrderedCopy, CopiesExactlyAtEverySizeAndAlignment) {
  std::array<std::byte, 300> source;
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i % 255 + 1);
  for (size_t offset = 0; offset <= 16; ++offset) {
    for (size_t size = 0; size < 290; ++size) {
      alignas(16) std::array<std::byte, 320> copy{};
      auto expected = copy;
      const auto part = std::span(source).subspan(offset % 3, size);
      std::ranges::copy(part, expected.data() + offset);
      rdma::CopyInOrder(part, copy.data() + offset);
      ASSERT_EQ(copy, expected) << size << " at " << offset;
    }
  }
}

// Reads as a GPU does under LL128, racing with the copy.
[[gnu::no_sanitize("thread")]] bool DataIsAsNewAsFlag(const volatile uint64_t* line) {
  const uint64_t flag = line[15];
  std::atomic_signal_fence(std::memory_order_seq_cst);
  for (size_t i = 0; i < 15; ++i) {
    if (line[i] < flag) return false;
  }
  return true;
}

TEST(OrderedCopy, NeverShowsALinesFlagBeforeItsData) {
  alignas(128) std::array<uint64_t, 64> lines{};
  std::atomic<bool> copying = true;
  const std::jthread writer([&] {
    std::array<uint64_t, 64> source{};
    for (uint64_t step = 1; step < 200000; ++step) {
      source.fill(step);
      rdma::CopyInOrder(std::as_bytes(std::span(source)), reinterpret_cast<std::byte*>(&lines));
    }
    copying = false;
  });
  bool ordered = true;
  for (size_t line = 0; copying; ++line) ordered &= DataIsAsNewAsFlag(&lines[line % 4 * 16]);
  EXPECT_TRUE(ordered);
}

}  // namespace
}  // namespace weft::test
