#pragma once

#include <array>
#include <vector>

#include "core/env_injector.h"
#include "protocols/control/wire.h"

// Under NCCL's LL and LL128 protocols a GPU reads data as soon as it sees the adjacent flag. No
// plugin property turns them off, so where bytes can arrive out of order, only NCCL's environment
// variables can prevent corruption.

namespace weft::nccl {

// The variables that decide whether NCCL uses LL or LL128.
inline constexpr std::array kLlVariables = {"NCCL_PROTO", "NCCL_P2P_LL_THRESHOLD",
                                            "NCCL_ALLOC_P2P_NET_LL_BUFFERS",
                                            "NCCL_NET_SHARED_BUFFERS"};

// Returns the defaults that restrict NCCL to the `safe` protocols.
std::vector<EnvDefault> SafeProtoDefaults(control::LlProtocols safe,
                                          const Environment& environment);

// Returns the LL protocols that NCCL may use over the network under `environment`.
control::LlProtocols AllowedLlProtocols(const Environment& environment);

// Fails if `environment` allows a protocol that is not `safe`. The error says what to set.
absl::Status CheckLlSafety(control::LlProtocols safe, const Environment& environment);

}  // namespace weft::nccl
