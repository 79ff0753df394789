#pragma once

#include "tests/sim/provider/objects.h"

namespace weft::sim {

int OpenAddressVector(fid_domain* domain, fi_av_attr* attributes, fid_av** out, void* context);

// Called when an endpoint is enabled.
void AssignQueuePair(const Endpoint& endpoint);
// Has the contract of fi_getname.
int EncodeAddress(SimAddress sim_address, void* address, size_t* size);

}  // namespace weft::sim
