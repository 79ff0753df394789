#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "fabric/region_cache.h"

namespace weft {

// What one regMr returns. Guarded by its station's lock.
struct Registration {
  Registration(std::span<std::byte> range, std::optional<fabric::RegionCache::Claim> held)
      : start(reinterpret_cast<uintptr_t>(range.data())),
        size(range.size()),
        descriptor(held ? held->region().descriptor() : nullptr),
        claim(std::move(held)) {}

  bool Covers(std::span<const std::byte> bytes) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(bytes.data()) - start;
    return offset <= size && bytes.size() <= size - offset;
  }

  uintptr_t start;
  size_t size;
  void* descriptor;
  // Requests that may still touch this memory.
  size_t pins = 0;
  // Empty where the provider needs no registration.
  std::optional<fabric::RegionCache::Claim> claim;
};

}  // namespace weft
