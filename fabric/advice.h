#pragma once

#include <string>
#include <vector>

#include "core/publisher.h"
#include "fabric/host.h"

// The variables of libfabric and its drivers. libfabric reads them at its first call, and aborts on
// some; so both of these come before that, and go by the host's NICs and by FI_PROVIDER.

namespace weft::fabric {

std::vector<Default> ForkSafetyDefaults(const Host& host, const Environment& environment);

// One warning of all that is dangerous or lacking, which ends with the line for the job script.
// Empty if all is well. An MPI library may call libfabric first, so only the launcher can set
// these.
std::string AdviceOnVariables(const Host& host, const Environment& environment);

}  // namespace weft::fabric
