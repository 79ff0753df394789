#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace weft {

// FNV-1a. Unlike absl::Hash it is the same in every process, so it can go on the wire.
inline uint64_t StableHash(std::span<const std::byte> bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const std::byte byte : bytes) hash = (hash ^ static_cast<uint64_t>(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace weft
