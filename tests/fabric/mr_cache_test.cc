#include "fabric/ofi/mr_cache.h"

#include <array>
#include <list>
#include <random>
#include <thread>

#include "tests/support/fake_domain.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

using MrRef = fabric::MrCache::MrRef;

class MrCacheTest : public testing::Test {
 protected:
  static constexpr size_t kBytes = 64;

  MrRef Acquire(size_t start, size_t end) {
    MrRef ref = Must(cache.Acquire(std::span(memory).subspan(start, end - start)));
    const std::span<std::byte> registered = domain.RangeOf(ref.region());
    EXPECT_LE(registered.data(), memory.data() + start);
    EXPECT_GE(registered.data() + registered.size(), memory.data() + end);
    return ref;
  }

  static std::pair<size_t, size_t> RandomRange(std::mt19937& random) {
    const size_t start = random() % 16 * 4;
    return {start, std::min(kBytes, start + 4 + random() % 8 * 4)};
  }

  std::array<std::byte, kBytes> memory{};
  FakeDomain domain{FI_MR_LOCAL};
  fabric::MrCache cache{domain.registrar(), FI_SEND, true};
};

TEST_F(MrCacheTest, SharesAnMrUntilItsLastReferenceIsReleased) {
  MrRef whole = Acquire(0, 32);
  MrRef again = Acquire(0, 32);
  MrRef part = Acquire(8, 16);
  EXPECT_EQ(domain.total_regions(), 1);
  Must(whole.Release());
  Must(again.Release());
  EXPECT_EQ(domain.open_regions(), 1);
  Must(part.Release());
  EXPECT_EQ(domain.open_regions(), 0);
}

TEST_F(MrCacheTest, ARemotelyAccessibleMrServesOnlyItsOwnRange) {
  for (const uint64_t access : {FI_REMOTE_READ, FI_REMOTE_WRITE}) {
    fabric::MrCache exposed(domain.registrar(), access, true);
    const MrRef whole = Must(exposed.Acquire(memory));
    const MrRef again = Must(exposed.Acquire(memory));
    const MrRef part = Must(exposed.Acquire(std::span(memory).subspan(8, 16)));
    EXPECT_EQ(again.region().key(), whole.region().key());
    EXPECT_EQ(domain.RangeOf(part.region()).size(), 16);
  }
}

TEST_F(MrCacheTest, NeverServesARegionThatCoversOnlyPart) {
  const std::array refs = {Acquire(8, 24), Acquire(24, 40), Acquire(7, 24), Acquire(8, 25),
                           Acquire(20, 28)};
  EXPECT_EQ(domain.total_regions(), refs.size());
}

TEST_F(MrCacheTest, FindsALargeRegionBehindSmallerOnesWithinIt) {
  const std::array refs = {Acquire(8, 12), Acquire(16, 20), Acquire(0, 64), Acquire(24, 48)};
  EXPECT_EQ(&refs[3].region(), &refs[2].region());
}

TEST_F(MrCacheTest, StopsServingARegionWhoseRestMayHaveBeenRemapped) {
  MrRef whole = Acquire(0, 64);
  const MrRef part = Acquire(0, 8);
  Must(whole.Release());
  EXPECT_NE(&Acquire(32, 64).region(), &part.region());
}

TEST_F(MrCacheTest, SharesNothingWhenSwitchedOff) {
  fabric::MrCache off(domain.registrar(), FI_SEND, false);
  const std::array refs = {Must(off.Acquire(memory)), Must(off.Acquire(memory))};
  EXPECT_EQ(domain.open_regions(), refs.size());
}

TEST_F(MrCacheTest, PassesFailuresOnAndStaysUsable) {
  domain.FailNext("register");
  EXPECT_FALSE(cache.Acquire(memory).ok());
  MrRef ref = Acquire(0, kBytes);
  domain.FailNext("close");
  EXPECT_FALSE(ref.Release().ok());
}

// Any byte that no reference covers counts as remapped, which makes older MRs stale there.
TEST_F(MrCacheTest, IsNeverStaleUnderRandomUse) {
  struct Held {
    size_t start;
    size_t end;
    MrRef ref;
  };
  std::mt19937 random(1);
  std::list<Held> held;
  std::array<int, kBytes> refs_on{};
  std::array<size_t, kBytes> stale_up_to{};
  size_t acquired = 0;
  for (int step = 0; step < 20000; ++step) {
    if (held.size() > random() % 12) {
      const auto victim = std::next(held.begin(), static_cast<int>(random() % held.size()));
      for (size_t i = victim->start; i < victim->end; ++i) {
        if (--refs_on[i] == 0) stale_up_to[i] = domain.total_regions();
      }
      held.erase(victim);
      continue;
    }
    const auto [start, end] = RandomRange(random);
    held.push_back({start, end, Acquire(start, end)});
    ++acquired;
    for (size_t i = start; i < end; ++i) {
      ASSERT_GT(domain.SerialOf(held.back().ref.region()), stale_up_to[i]) << "step " << step;
      ++refs_on[i];
    }
  }
  EXPECT_LT(domain.total_regions(), acquired * 3 / 4);
  held.clear();
  EXPECT_EQ(domain.open_regions(), 0);
}

TEST_F(MrCacheTest, IsSafeAmongThreads) {
  const auto churn = [this](uint32_t seed) {
    std::mt19937 random(seed);
    std::list<MrRef> held;
    for (int step = 0; step < 5000; ++step) {
      const auto [start, end] = RandomRange(random);
      held.push_back(Acquire(start, end));
      if (held.size() > 3) held.pop_front();
    }
  };
  {
    const std::array threads = {std::jthread(churn, 1), std::jthread(churn, 2),
                                std::jthread(churn, 3)};
  }
  EXPECT_EQ(domain.open_regions(), 0);
}

}  // namespace
}  // namespace weft::test
