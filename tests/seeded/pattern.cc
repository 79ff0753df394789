#include "tests/seeded/pattern.h"

#include <cstring>

namespace weft::seeded {

void Poison(std::span<std::byte> bytes, std::byte poison) {
  std::memset(bytes.data(), static_cast<int>(poison), bytes.size());
}

bool IsPoisoned(std::span<const std::byte> bytes, std::byte poison) {
  return bytes.empty() ||
         (bytes[0] == poison && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace weft::seeded
