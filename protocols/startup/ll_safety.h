#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "core/publisher.h"
#include "fabric/nic.h"
#include "protocols/link/wire.h"

// Under NCCL's LL and LL128 a GPU takes data as soon as it sees the flag beside it. No property
// turns them off, so where bytes can land out of order, only NCCL's variables keep the data right.

namespace weft::startup {

// All that decide whether NCCL uses them.
inline constexpr std::array kLlVariables = {"NCCL_PROTO", "NCCL_P2P_LL_THRESHOLD",
                                            "NCCL_ALLOC_P2P_NET_LL_BUFFERS",
                                            "NCCL_NET_SHARED_BUFFERS"};

// Those that every NIC can carry, as any may become a rail or a standby.
link::LlProtocols SafeOn(std::span<const fabric::Nic> nics);

// The defaults that keep NCCL to those.
std::vector<Default> DefaultsKeepingTo(link::LlProtocols safe, const Environment& environment);

// Those that NCCL may use over the network under these variables.
link::LlProtocols AllowedBy(const Environment& environment);

// Fails, and says what to set, if that is more than is safe.
absl::Status CheckSafety(link::LlProtocols safe, const Environment& environment);

}  // namespace weft::startup
