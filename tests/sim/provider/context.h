#pragma once

#include <rdma/fi_errno.h>

#include <array>
#include <cstring>

#include "tests/sim/provider/sim_state.h"

// The provider owns an operation's fi_context2 from the post until the completion is read. Only
// efa-direct requires one, but every model overwrites all of it, since Weft offers it to them all.

namespace weft::sim {

inline constexpr auto kContextPoison = [] {
  std::array<unsigned char, sizeof(fi_context2)> bytes{};
  bytes.fill(0xc7);
  return bytes;
}();

inline int CheckContext(void* context) {
  if (context == nullptr) {
    return Model().mode == 0 ? 0 : Reject(FI_EINVAL, "an operation has no context");
  }
  const auto address = reinterpret_cast<uintptr_t>(context);
  const auto& owned = State().contexts;
  const auto near = owned.upper_bound(address - kContextPoison.size());
  if (near == owned.end() || near->first >= address + kContextPoison.size()) return 0;
  if (near->first == address) return Reject(FI_EINVAL, "a context is reused while pending");
  return Reject(FI_EINVAL, "a context is too small: as an fi_context2, it overlaps a pending one");
}

inline void AcquireContext(void* context, EndpointId owner) {
  if (context == nullptr) return;
  State().contexts.emplace(reinterpret_cast<uintptr_t>(context), owner);
  std::memcpy(context, kContextPoison.data(), kContextPoison.size());
}

inline void ReleaseContext(void* context) {
  if (context == nullptr) return;
  State().contexts.erase(reinterpret_cast<uintptr_t>(context));
  if (std::memcmp(context, kContextPoison.data(), kContextPoison.size()) != 0) {
    Reject(FI_EINVAL, "a context was changed while pending, or is smaller than an fi_context2");
  }
}

// efa's protocols never touch a context, so it may be freed before a background close.
inline void AbandonContext(void* context) {
  if (!Model().has_efa_protocols()) return ReleaseContext(context);
  State().contexts.erase(reinterpret_cast<uintptr_t>(context));
}

}  // namespace weft::sim
