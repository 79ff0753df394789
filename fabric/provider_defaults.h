#pragma once

#include <string_view>
#include <vector>

#include "core/publisher.h"
#include "core/settings.h"
#include "fabric/host.h"

// Where a provider's own default is unsafe, and only a variable changes it. libfabric reads those
// at its first call, so they follow from which providers may serve.

namespace weft::fabric {

// They keep a fork from taking registered pages away from the NICs.
std::vector<Default> ForkSafetyDefaults(const Host& host, const Environment& environment);

// The value of FI_MR_CACHE_MONITOR that can start in this process and patches no allocator.
std::string_view UsableMemoryMonitor();
inline constexpr std::string_view kNoMemoryMonitor = "disabled";

// Without these, cxi can abort or deadlock a job.
std::vector<Default> CxiDefaults(std::string_view memory_monitor);

// All of them.
std::vector<Default> ProviderDefaults(const Host& host, const Settings& settings,
                                      const Environment& environment);

}  // namespace weft::fabric
