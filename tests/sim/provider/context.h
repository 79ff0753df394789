#pragma once

#include <rdma/fi_errno.h>

#include <array>
#include <cstring>

#include "tests/sim/provider/world.h"

// The provider owns an operation's fi_context2 from the post until the completion is read. Only
// efa-direct requires one, but every model overwrites all of it, since Weft offers it to them all.

namespace weft::sim {

inline constexpr auto kScribble = [] {
  std::array<unsigned char, sizeof(fi_context2)> bytes{};
  bytes.fill(0xc7);
  return bytes;
}();

inline int CheckContext(void* context) {
  if (context == nullptr) {
    return Rules().mode == 0 ? 0 : Reject(FI_EINVAL, "an operation has no context");
  }
  const auto address = reinterpret_cast<uintptr_t>(context);
  const auto& owned = TheWorld().contexts;
  const auto near = owned.upper_bound(address - kScribble.size());
  if (near == owned.end() || near->first >= address + kScribble.size()) return 0;
  if (near->first == address) return Reject(FI_EINVAL, "a context is reused while pending");
  return Reject(FI_EINVAL, "a context is too small: as an fi_context2, it overlaps a pending one");
}

inline void ClaimContext(void* context, EndpointId owner) {
  if (context == nullptr) return;
  TheWorld().contexts.emplace(reinterpret_cast<uintptr_t>(context), owner);
  std::memcpy(context, kScribble.data(), kScribble.size());
}

inline void ReleaseContext(void* context) {
  if (context == nullptr) return;
  TheWorld().contexts.erase(reinterpret_cast<uintptr_t>(context));
  if (std::memcmp(context, kScribble.data(), kScribble.size()) != 0) {
    Reject(FI_EINVAL, "a context was changed while pending, or is smaller than an fi_context2");
  }
}

// efa's protocols never touch a context, so it may be freed before a background close.
inline void AbandonContext(void* context) {
  if (!Rules().has_efa_protocols()) return ReleaseContext(context);
  TheWorld().contexts.erase(reinterpret_cast<uintptr_t>(context));
}

}  // namespace weft::sim
