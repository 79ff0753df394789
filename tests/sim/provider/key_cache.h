#pragma once

#include "tests/sim/provider/objects.h"

// How verbs and cxi let a key grant more than was asked, and for longer, under Hazard::kCachedKeys.

namespace weft::sim {

void ReadCacheVariables(Domain& domain);
// cxi's options for fi_control.
int ControlDomain(fid* handle, int command, void* value);

void NoteRegistered(Region& region, bool is_dma_buf);
void NoteClosed(const Region& region);
// What a closed key still reaches at that endpoint, with every right. Empty if nothing.
std::span<std::byte> ReachOfClosedKey(Endpoint& target, uint64_t key);

}  // namespace weft::sim
