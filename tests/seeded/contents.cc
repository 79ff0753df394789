#include "tests/seeded/contents.h"

#include <cstring>
#include <vector>

#include "core/check.h"
#include "tests/sim/dice.h"

namespace weft::seeded {
namespace {

constexpr size_t kStarts = size_t{1} << 18;
constexpr size_t kLongest = size_t{15} << 20;

const std::byte* Noise(uint64_t name, size_t size) {
  static const std::vector<uint64_t> kNoise = [] {
    std::vector<uint64_t> words((kStarts + kLongest) / sizeof(uint64_t));
    sim::Dice dice(0);
    for (uint64_t& word : words) word = dice.Word();
    return words;
  }();
  Check(size <= kLongest, "there is enough noise for the message");
  return std::as_bytes(std::span(kNoise)).data() + sim::Scramble(name) % kStarts;
}

}  // namespace

void Fill(std::span<std::byte> bytes, uint64_t name) {
  std::memcpy(bytes.data(), Noise(name, bytes.size()), bytes.size());
}

bool Holds(std::span<const std::byte> bytes, uint64_t name, size_t offset) {
  return std::memcmp(bytes.data(), Noise(name, offset + bytes.size()) + offset, bytes.size()) == 0;
}

void Poison(std::span<std::byte> bytes, std::byte poison) {
  std::memset(bytes.data(), static_cast<int>(poison), bytes.size());
}

bool IsPoisoned(std::span<const std::byte> bytes, std::byte poison) {
  return bytes.empty() ||
         (bytes[0] == poison && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace weft::seeded
