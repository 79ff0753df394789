#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <vector>

#include "core/bytes.h"

namespace weft::fuzz {

using Bytes = std::vector<std::byte>;

inline constexpr size_t kEagerLimit = 256;
inline constexpr size_t kMaxSize = 1024;

template <Packed T>
void Append(Bytes& bytes, const T& value) {
  bytes.insert(bytes.end(), BytesOf(value).begin(), BytesOf(value).end());
}

// Returns up to kMaxSize bytes of message content. Nearby salts produce different bytes.
std::span<const std::byte> Pattern(uint8_t salt, size_t size);

// The fuzzer's bytes, read as choices. Reads past the end return zero, and zero always chooses what
// an honest peer would do, so an empty Input stands for an honest peer.
class Input {
 public:
  explicit Input(std::span<const std::byte> bytes = {}) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }

  template <Packed T>
  T Any() {
    return ReadPod<T>(bytes_).value_or(std::bit_cast<T>(std::array<std::byte, sizeof(T)>{}));
  }
  uint8_t Byte() { return Any<uint8_t>(); }
  uint32_t Below(size_t limit) { return static_cast<uint32_t>(Byte() % limit); }
  bool OneIn(size_t times) { return Below(times) == times - 1; }
  // `choices` must not be empty.
  auto& Pick(auto& choices) { return choices[Below(std::size(choices))]; }

  // Usually returns `expected`, sometimes a number close to it, and rarely any number.
  uint32_t Near(uint32_t expected);
  // Returns a message or buffer size, on either side of each limit.
  uint32_t Size();
  // Usually returns one of a few tags, so that messages match receives. The whole range is wide
  // enough to make a comm evict a tag queue.
  int Tag();
  // One time in eight, truncates, extends or alters the bytes and returns true.
  bool Corrupt(Bytes& bytes, size_t max_size);

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace weft::fuzz
