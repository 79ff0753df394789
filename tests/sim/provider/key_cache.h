#pragma once

#include "tests/sim/provider/objects.h"

// Hazard::kCachedKeys: on verbs and cxi, a key grants more access than requested, and for longer.

namespace weft::sim {

void ReadCacheVariables(Domain& domain);
// cxi's options for fi_control.
int DomainControl(fid* handle, int command, void* value);

void OnMrRegistered(MemoryRegion& region, bool is_dma_buf);
void OnMrClosed(const MemoryRegion& region);
// The memory that a closed MR's key still accesses at `target`, with every right. Empty if none.
std::span<std::byte> BytesOfClosedKey(Endpoint& target, uint64_t key);

}  // namespace weft::sim
