#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "fabric/region_cache.h"

namespace weft {

class Registry;

// The handle that one regMr returns. Guarded by its worker's lock.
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
  // The first rail's descriptor, cached for sendrecv, whose endpoint is never reset.
  void* descriptor = nullptr;
  // The CUDA device, if this is GPU memory, which the CPU must not touch.
  std::optional<int> gpu;
  // Requests that may still touch this memory.
  size_t pins = 0;
  // By rail. Empty if the provider needs no registration, or the range is empty. A standby's entry
  // may be missing.
  std::vector<fabric::RegionCache::Claim> claims;
};

// A caller's buffer, to send from or to receive into.
struct Message {
  bool on_gpu() const { return registration->gpu.has_value(); }

  std::span<std::byte> bytes;
  // NCCL's tag, which matches a send to one buffer of a grouped receive.
  int tag;
  Registration* registration;
};

}  // namespace weft
