#pragma once

#include "tests/sim/provider/objects.h"

// When closing an endpoint blocks or crashes, by provider and release.

namespace weft::sim {

// Blocks and records violations for the enabled hazards. May release the simulator's lock.
void BeforeClosing(Endpoint& endpoint);
// Implements Control::CloseAbandonedEndpoints.
void CloseAbandoned();
// Waits while a close holds the domain's lock. The caller must not hold the simulator's lock.
void AwaitDomain(const Domain& domain);

}  // namespace weft::sim
