#pragma once

#include <rdma/fabric.h>

#include <bitset>
#include <cstdint>
#include <string_view>

#include "tests/sim/control.h"
#include "tests/sim/provider/personality.h"

// Which hazards are on, and what the providers read from their surroundings.

namespace weft::sim {

using Hazards = std::bitset<32>;

// Those that are on after a Reset: the usual ones, and those that SIM_HAZARDS names.
Hazards InitialHazards(const Personality& personality);
bool IsOn(Hazard hazard);

// As from FI_VERSION: that of the test's choice, or else of the libfabric that has loaded us.
uint32_t Release();

// Empty if it is not set. Real providers read most variables only once, as libfabric starts.
std::string_view Variable(const char* name);
// As libfabric reads a boolean.
bool IsTrue(const char* name, bool otherwise);

}  // namespace weft::sim
