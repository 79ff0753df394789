#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "fabric/ofi/mr_cache.h"

namespace weft {

class MultiRailMrCache;

// The handle that one regMr returns. Guarded by its worker's lock.
struct MrHandle {
  bool Covers(std::span<const std::byte> bytes) const {
    const auto first = reinterpret_cast<uintptr_t>(bytes.data());
    uintptr_t last = 0;
    return first >= start && !__builtin_add_overflow(first, bytes.size(), &last) && last <= end;
  }
  bool IsUsableOn(size_t rail) const { return mrs.empty() || rail < mrs.size(); }
  void* DescriptorOn(size_t rail) const {
    return mrs.empty() ? nullptr : mrs[rail].region().descriptor();
  }

  uintptr_t start;
  uintptr_t end;
  const MultiRailMrCache* cache;
  // The first rail's descriptor, cached for sendrecv, whose endpoint is never reset.
  void* descriptor = nullptr;
  // The CUDA device, if this is GPU memory, which the CPU must not touch.
  std::optional<int> gpu;
  // Requests that may still touch this memory.
  size_t inflight = 0;
  // By rail. Empty if the provider needs no registration, or the range is empty. A standby's entry
  // may be missing.
  std::vector<fabric::MrCache::MrRef> mrs;
};

// A caller's buffer, to send from or to receive into.
struct UserBuffer {
  bool on_gpu() const { return mr_handle->gpu.has_value(); }

  std::span<std::byte> bytes;
  // NCCL's tag, which matches a send to one buffer of a grouped receive.
  int tag;
  MrHandle* mr_handle;
};

}  // namespace weft
