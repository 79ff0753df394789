#pragma once

#include <rdma/fabric.h>

#include <bitset>
#include <cstdint>
#include <string_view>

#include "tests/sim/control.h"
#include "tests/sim/provider/provider_model.h"

// The enabled hazards, the simulated release, and the providers' environment variables.

namespace weft::sim {

using Hazards = std::bitset<32>;

// The hazards that are on after a Reset: the defaults, and those that SIM_HAZARDS names.
Hazards InitialHazards(const ProviderModel& model);
bool IsEnabled(Hazard hazard);

// The release that the test chose, or else that of the loaded libfabric, in FI_VERSION format.
uint32_t SimulatedRelease();

// Returns "" if unset. Real providers read most variables only once, as libfabric starts.
std::string_view GetEnv(const char* name);
// Parses a boolean variable as libfabric does.
bool EnvBool(const char* name, bool default_value);

}  // namespace weft::sim
