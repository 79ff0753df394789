#include "core/crc32c.h"

#include <algorithm>
#include <random>
#include <string_view>
#include <vector>

#include "tests/support/must.h"

namespace weft::test {
namespace {

// The catalogued check value, and two of RFC 3720's examples.
TEST(Crc32c, MatchesThePublishedValues) {
  for (const auto crc : {&Crc32c, &PortableCrc32c}) {
    EXPECT_EQ(crc({}), 0U);
    EXPECT_EQ(crc(std::as_bytes(std::span(std::string_view("123456789")))), 0xe3069283);
    EXPECT_EQ(crc(std::vector(32, std::byte{0})), 0x8a9136aa);
    EXPECT_EQ(crc(std::vector(32, std::byte{0xff})), 0x62a8ab43U);
  }
}

TEST(Crc32c, IsTheSameByInstructionAtAnySizeAndAlignment) {
  std::mt19937 random(1);
  std::vector<std::byte> bytes(5000);
  std::ranges::generate(bytes, [&random] { return static_cast<std::byte>(random()); });
  for (size_t size = 0; size + 8 <= bytes.size(); ++size) {
    const auto part = std::span(bytes).subspan(size % 8, size);
    ASSERT_EQ(Crc32c(part), PortableCrc32c(part)) << size;
  }
}

}  // namespace
}  // namespace weft::test
