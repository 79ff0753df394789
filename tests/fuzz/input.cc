#include "tests/fuzz/input.h"

#include <algorithm>
#include <array>

namespace weft::fuzz {

std::span<const std::byte> Pattern(uint8_t salt, size_t size) {
  static constexpr auto kBytes = [] {
    std::array<std::byte, kMaxSize + UINT8_MAX> bytes{};
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % 127);
    return bytes;
  }();
  return std::span(kBytes).subspan(salt, size);
}

uint32_t Input::Near(uint32_t expected) {
  const uint32_t choice = Byte();
  if (choice < 224) return expected;
  return choice < 248 ? expected + choice - 236 : Any<uint32_t>();
}

uint32_t Input::Size() {
  static constexpr auto kSizes =
      std::to_array<uint32_t>({kMaxSize, 0, 1, 64, kEagerLimit, kEagerLimit + 1, 600});
  return Pick(kSizes);
}

int Input::Tag() {
  const int choice = Byte();
  if (choice < 160) return 0;
  return choice < 208 ? choice % 3 : choice % 12 - 1;
}

bool Input::Corrupt(Bytes& bytes, size_t max_size) {
  if (!OneIn(8)) return false;
  do {
    const size_t position = Any<uint16_t>() % (bytes.size() + 1);
    const auto rest = std::span(bytes).subspan(position);
    switch (Below(5)) {
      case 0:
        bytes.resize(position);
        break;
      case 1:
        bytes.resize(std::min(max_size, bytes.size() + Any<uint16_t>() % max_size),
                     Any<std::byte>());
        break;
      case 2:
        if (!rest.empty()) rest[0] ^= std::byte{1} << Below(8);
        break;
      default:
        for (std::byte& byte : rest.first(std::min<size_t>(rest.size(), 1 + Below(16)))) {
          byte = Any<std::byte>();
        }
    }
  } while (OneIn(3));
  return true;
}

}  // namespace weft::fuzz
