#pragma once

#include <rdma/fabric.h>

#include <optional>

namespace weft::sim {

// The provider's fi_getinfo: one entry for each NIC, if the provider model satisfies the hints.
int GetInfo(uint32_t version, const char* node, const char* service, uint64_t flags,
            const fi_info* hints, fi_info** out);

std::optional<int> NicOfDomain(const char* name);

}  // namespace weft::sim
