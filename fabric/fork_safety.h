#pragma once

#include <vector>

#include "core/publisher.h"
#include "fabric/host.h"

namespace weft::fabric {

// The variables that keep a fork from taking registered pages away from the NICs. libfabric reads
// them at its first call.
std::vector<Default> ForkSafetyDefaults(const Host& host, const Environment& environment);

}  // namespace weft::fabric
