#include "tests/seeded/pattern.h"

#include <cstring>
#include <vector>

#include "core/check.h"
#include "tests/sim/rng.h"

namespace weft::seeded {
namespace {

constexpr size_t kPatternStarts = size_t{1} << 18;
constexpr size_t kMaxPatternSize = size_t{15} << 20;

const std::byte* PatternData(uint64_t pattern_id, size_t size) {
  static const std::vector<uint64_t> kPattern = [] {
    std::vector<uint64_t> words((kPatternStarts + kMaxPatternSize) / sizeof(uint64_t));
    sim::Rng rng(0);
    for (uint64_t& word : words) word = rng.Next();
    return words;
  }();
  Check(size <= kMaxPatternSize, "the pattern is long enough for the message");
  return std::as_bytes(std::span(kPattern)).data() + sim::Mix64(pattern_id) % kPatternStarts;
}

}  // namespace

void FillPattern(std::span<std::byte> bytes, uint64_t pattern_id) {
  std::memcpy(bytes.data(), PatternData(pattern_id, bytes.size()), bytes.size());
}

bool MatchesPattern(std::span<const std::byte> bytes, uint64_t pattern_id, size_t offset) {
  return std::memcmp(bytes.data(), PatternData(pattern_id, offset + bytes.size()) + offset,
                     bytes.size()) == 0;
}

void Poison(std::span<std::byte> bytes, std::byte poison) {
  std::memset(bytes.data(), static_cast<int>(poison), bytes.size());
}

bool IsPoisoned(std::span<const std::byte> bytes, std::byte poison) {
  return bytes.empty() ||
         (bytes[0] == poison && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace weft::seeded
