#include "cli/driver/payload.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

namespace weft::driver {
namespace {

// Every pattern is one table, repeated, so that it is written and checked at the speed of memcpy
// and memcmp. The period is prime, so that no misplaced stripe or slot matches.
constexpr size_t kPatternPeriod = 262'147;
// The distance between the starts of consecutive seeds. The golden section spreads them evenly.
constexpr size_t kSeedStride = 162'016;

struct PatternTable {
  PatternTable() {
    std::minstd_rand generator;
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(1 + generator() % 255);
  }

  std::array<std::byte, kPatternPeriod> bytes;
};

// Returns the pattern from `offset` on: `size` bytes, or fewer at the end of the table.
std::span<const std::byte> PatternChunk(uint64_t seed, size_t offset, size_t size) {
  static const PatternTable kTable;
  const size_t start = (seed % kPatternPeriod * kSeedStride + offset) % kPatternPeriod;
  return std::span(kTable.bytes).subspan(start, std::min(size, kPatternPeriod - start));
}

}  // namespace

void FillPattern(std::span<std::byte> bytes, uint64_t seed) {
  for (size_t at = 0; at < bytes.size();) {
    const std::span<const std::byte> chunk = PatternChunk(seed, at, bytes.size() - at);
    std::memcpy(&bytes[at], chunk.data(), chunk.size());
    at += chunk.size();
  }
}

std::optional<size_t> FindMismatch(std::span<const std::byte> bytes, uint64_t seed, size_t offset) {
  for (size_t at = 0; at < bytes.size();) {
    const std::span<const std::byte> chunk = PatternChunk(seed, offset + at, bytes.size() - at);
    if (std::memcmp(&bytes[at], chunk.data(), chunk.size()) != 0) {
      const auto wrong = std::ranges::mismatch(chunk, bytes.subspan(at)).in1;
      return at + static_cast<size_t>(wrong - chunk.begin());
    }
    at += chunk.size();
  }
  return std::nullopt;
}

}  // namespace weft::driver
