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
        end(start + range.size()),
        descriptor(held ? held->region().descriptor() : nullptr),
        claim(std::move(held)) {}

  bool Covers(std::span<const std::byte> bytes) const {
    const auto first = reinterpret_cast<uintptr_t>(bytes.data());
    uintptr_t last = 0;
    return first >= start && !__builtin_add_overflow(first, bytes.size(), &last) && last <= end;
  }

  uintptr_t start;
  uintptr_t end;
  void* descriptor;
  // Requests that may still touch this memory.
  size_t pins = 0;
  // Empty where the provider needs no registration.
  std::optional<fabric::RegionCache::Claim> claim;
};

}  // namespace weft
