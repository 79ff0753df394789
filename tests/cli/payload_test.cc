#include "cli/driver/payload.h"

#include <algorithm>
#include <span>
#include <vector>

#include "gtest/gtest.h"

namespace weft::driver {
namespace {

// Longer than several periods of the pattern.
constexpr size_t kPayloadSize = size_t{1} << 20;

TEST(Payload, MatchesOnlyItsOwnSeedAndOffset) {
  std::vector<std::byte> bytes(kPayloadSize);
  FillPattern(bytes, 5);
  EXPECT_EQ(std::ranges::count(bytes, std::byte{0}), 0);
  EXPECT_TRUE(MatchesPattern(bytes, 5));
  EXPECT_FALSE(MatchesPattern(bytes, 6));
  for (size_t offset = 1; offset < kPayloadSize; offset *= 2) {
    const auto rest = std::span(bytes).subspan(offset);
    EXPECT_TRUE(MatchesPattern(rest, 5, offset)) << offset;
    EXPECT_FALSE(MatchesPattern(rest, 5)) << offset;
  }
}

TEST(Payload, TheFirstWrongByteIsFound) {
  std::vector<std::byte> bytes(kPayloadSize);
  FillPattern(bytes, 5);
  for (const size_t wrong : {kPayloadSize - 1, kPayloadSize / 2, size_t{0}}) {
    bytes[wrong] ^= std::byte{1};
    EXPECT_EQ(FindMismatch(bytes, 5), wrong);
  }
}

}  // namespace
}  // namespace weft::driver
