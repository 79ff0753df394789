#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

// Copies fixed-width structs to and from byte buffers that may be unaligned or too short.

namespace weft {

static_assert(std::endian::native == std::endian::little, "structs go on the wire as they are");

// A type without padding, whose bytes leak no data and can be compared.
template <typename T>
concept Packed = std::has_unique_object_representations_v<T>;

template <Packed T>
std::span<const std::byte> BytesOf(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// Reads a T from the front of `bytes` and advances past it. Nullopt if `bytes` is too short.
template <Packed T>
std::optional<T> ReadPod(std::span<const std::byte>& bytes) {
  if (bytes.size() < sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  bytes = bytes.subspan(sizeof(T));
  return value;
}

// Copies `bytes` to `out`, and returns the end of the copy.
inline std::byte* WriteBytes(std::span<const std::byte> bytes, std::byte* out) {
  if (!bytes.empty()) std::memcpy(out, bytes.data(), bytes.size());
  return out + bytes.size();
}

// Text or opaque bytes in a field of fixed size.
template <size_t kCapacity>
struct ShortString {
  static_assert(kCapacity <= 255);

  // Truncates `text` to kCapacity.
  static ShortString From(std::string_view text) {
    ShortString result{};
    result.size = static_cast<uint8_t>(text.copy(result.bytes.data(), kCapacity));
    return result;
  }
  std::string_view view() const { return {bytes.data(), std::min<size_t>(size, kCapacity)}; }

  uint8_t size;
  std::array<char, kCapacity> bytes;
};

}  // namespace weft
