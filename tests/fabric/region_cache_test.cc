#include "fabric/region_cache.h"

#include <array>
#include <list>
#include <random>
#include <thread>

#include "tests/support/fake_domain.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

using Claim = fabric::RegionCache::Claim;

class RegionCacheTest : public testing::Test {
 protected:
  static constexpr size_t kBytes = 64;

  Claim Acquire(size_t start, size_t end) {
    Claim claim = Must(cache.Acquire(std::span(memory).subspan(start, end - start)));
    const std::span<std::byte> registered = domain.RangeOf(claim.region());
    EXPECT_LE(registered.data(), memory.data() + start);
    EXPECT_GE(registered.data() + registered.size(), memory.data() + end);
    return claim;
  }

  static std::pair<size_t, size_t> RandomRange(std::mt19937& random) {
    const size_t start = random() % 16 * 4;
    return {start, std::min(kBytes, start + 4 + random() % 8 * 4)};
  }

  std::array<std::byte, kBytes> memory{};
  FakeDomain domain{FI_MR_LOCAL};
  fabric::RegionCache cache{domain.registrar(), FI_SEND, true};
};

TEST_F(RegionCacheTest, SharesARegionUntilItsLastClaimGoes) {
  Claim whole = Acquire(0, 32);
  Claim again = Acquire(0, 32);
  Claim part = Acquire(8, 16);
  EXPECT_EQ(domain.regions_ever(), 1);
  Must(whole.Release());
  Must(again.Release());
  EXPECT_EQ(domain.open_regions(), 1);
  Must(part.Release());
  EXPECT_EQ(domain.open_regions(), 0);
}

TEST_F(RegionCacheTest, ARegionThatPeersReachServesOnlyItsOwnRange) {
  for (const uint64_t access : {FI_REMOTE_READ, FI_REMOTE_WRITE}) {
    fabric::RegionCache exposed(domain.registrar(), access, true);
    const Claim whole = Must(exposed.Acquire(memory));
    const Claim again = Must(exposed.Acquire(memory));
    const Claim part = Must(exposed.Acquire(std::span(memory).subspan(8, 16)));
    EXPECT_EQ(again.region().key(), whole.region().key());
    EXPECT_EQ(domain.RangeOf(part.region()).size(), 16);
  }
}

TEST_F(RegionCacheTest, NeverServesARegionThatCoversOnlyPart) {
  const std::array claims = {Acquire(8, 24), Acquire(24, 40), Acquire(7, 24), Acquire(8, 25),
                             Acquire(20, 28)};
  EXPECT_EQ(domain.regions_ever(), claims.size());
}

TEST_F(RegionCacheTest, FindsALargeRegionBehindSmallerOnesWithinIt) {
  const std::array claims = {Acquire(8, 12), Acquire(16, 20), Acquire(0, 64), Acquire(24, 48)};
  EXPECT_EQ(&claims[3].region(), &claims[2].region());
}

TEST_F(RegionCacheTest, StopsServingARegionWhoseRestMayHaveBeenRemapped) {
  Claim whole = Acquire(0, 64);
  const Claim part = Acquire(0, 8);
  Must(whole.Release());
  EXPECT_NE(&Acquire(32, 64).region(), &part.region());
}

TEST_F(RegionCacheTest, SharesNothingWhenSwitchedOff) {
  fabric::RegionCache off(domain.registrar(), FI_SEND, false);
  const std::array claims = {Must(off.Acquire(memory)), Must(off.Acquire(memory))};
  EXPECT_EQ(domain.open_regions(), claims.size());
}

TEST_F(RegionCacheTest, PassesFailuresOnAndStaysUsable) {
  domain.FailNext("register");
  EXPECT_FALSE(cache.Acquire(memory).ok());
  Claim claim = Acquire(0, kBytes);
  domain.FailNext("close");
  EXPECT_FALSE(claim.Release().ok());
}

// Any byte that no reference covers counts as remapped, which makes older MRs stale there.
TEST_F(RegionCacheTest, IsNeverStaleUnderRandomUse) {
  struct Held {
    size_t start;
    size_t end;
    Claim claim;
  };
  std::mt19937 random(1);
  std::list<Held> held;
  std::array<int, kBytes> claims_on{};
  std::array<size_t, kBytes> stale_up_to{};
  size_t acquired = 0;
  for (int step = 0; step < 20000; ++step) {
    if (held.size() > random() % 12) {
      const auto victim = std::next(held.begin(), static_cast<int>(random() % held.size()));
      for (size_t i = victim->start; i < victim->end; ++i) {
        if (--claims_on[i] == 0) stale_up_to[i] = domain.regions_ever();
      }
      held.erase(victim);
      continue;
    }
    const auto [start, end] = RandomRange(random);
    held.push_back({start, end, Acquire(start, end)});
    ++acquired;
    for (size_t i = start; i < end; ++i) {
      ASSERT_GT(domain.SerialOf(held.back().claim.region()), stale_up_to[i]) << "step " << step;
      ++claims_on[i];
    }
  }
  EXPECT_LT(domain.regions_ever(), acquired * 3 / 4);
  held.clear();
  EXPECT_EQ(domain.open_regions(), 0);
}

TEST_F(RegionCacheTest, IsSafeAmongThreads) {
  const auto churn = [this](uint32_t seed) {
    std::mt19937 random(seed);
    std::list<Claim> held;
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
