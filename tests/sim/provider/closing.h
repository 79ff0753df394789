#pragma once

#include "tests/sim/provider/objects.h"

// What closing an endpoint costs, and when it crashes, by provider and release.

namespace weft::sim {

// Blocks and records violations as the hazards say. It may release the world's lock meanwhile.
void BeforeClosing(Endpoint& endpoint);
// For Control::CloseAbandonedEndpoints.
void CloseAbandoned();
// Waits while a close holds the domain's lock. The caller does not hold the world's.
void AwaitDomain(const Domain& domain);

}  // namespace weft::sim
