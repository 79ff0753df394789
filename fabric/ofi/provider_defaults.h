#pragma once

#include <string_view>
#include <vector>

#include "core/env_injector.h"
#include "core/settings.h"
#include "fabric/topo/host_topology.h"

// Overrides for unsafe provider defaults that only environment variables can change. libfabric
// reads these on its first call, so they are set for every provider that might be chosen.

namespace weft::fabric {

// Returns the variables that keep fork from remapping registered pages under the NICs.
std::vector<EnvDefault> ForkSafetyDefaults(const HostTopology& host,
                                           const Environment& environment);

// Returns an FI_MR_CACHE_MONITOR value that works in this process and does not patch the allocator.
std::string_view UsableMemoryMonitor();
inline constexpr std::string_view kNoMemoryMonitor = "disabled";

// Without these, cxi can abort or deadlock a job.
std::vector<EnvDefault> CxiDefaults(std::string_view memory_monitor);

// Returns all defaults that apply to this host, including those above.
std::vector<EnvDefault> ProviderDefaults(const HostTopology& host, const Settings& settings,
                                         const Environment& environment);

}  // namespace weft::fabric
