#pragma once

#include <span>
#include <string>

#include "core/env_injector.h"
#include "core/environment.h"
#include "fabric/topo/host_topology.h"

namespace weft::fabric {

// Returns one warning that lists each libfabric variable set to a dangerous value and ends with the
// fix for the job script, or empty if there is none. Call it before the first libfabric call, which
// aborts on some of these values.
std::string CheckFiVariables(const HostTopology& host, const Environment& environment);

// Returns a similar warning about `defaults` missing from the environment, for a process in which
// libfabric may have read its variables already. Only the launcher can set them in that case.
std::string CheckLateDefaults(std::span<const EnvDefault> defaults, const Environment& environment);

}  // namespace weft::fabric
