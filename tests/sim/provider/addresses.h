#pragma once

#include "tests/sim/provider/objects.h"

namespace weft::sim {

int OpenAddressVector(fid_domain* domain, fi_av_attr* attributes, fid_av** out, void* context);

// As fi_getname.
// For an endpoint that is being enabled.
void AssignQueuePair(const Endpoint& endpoint);
int WriteAddress(Place place, void* address, size_t* size);

}  // namespace weft::sim
