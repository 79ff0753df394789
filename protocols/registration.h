#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "fabric/region_cache.h"

namespace weft {

class Registry;

// What one regMr returns. Guarded by its station's lock.
struct Registration {
  bool Covers(std::span<const std::byte> bytes) const {
    const auto first = reinterpret_cast<uintptr_t>(bytes.data());
    uintptr_t last = 0;
    return first >= start && !__builtin_add_overflow(first, bytes.size(), &last) && last <= end;
  }
  bool ServesOn(size_t rail) const { return claims.empty() || rail < claims.size(); }
  void* DescriptorOn(size_t rail) const {
    return claims.empty() ? nullptr : claims[rail].region().descriptor();
  }

  uintptr_t start;
  uintptr_t end;
  const Registry* registry;
  // On the first rail, for a protocol whose endpoint is never replaced.
  void* descriptor = nullptr;
  // CUDA's ordinal, for memory that the CPU must not touch.
  std::optional<int> gpu;
  // Requests that may still touch this memory.
  size_t pins = 0;
  // By rail. Empty where the provider needs no registration, or the range is empty. A standby
  // may lack one.
  std::vector<fabric::RegionCache::Claim> claims;
};

// A caller's buffer, to send from or to receive into.
struct Message {
  bool on_gpu() const { return registration->gpu.has_value(); }

  std::span<std::byte> bytes;
  // Picks a buffer among those of grouped receives.
  int tag;
  Registration* registration;
};

}  // namespace weft
