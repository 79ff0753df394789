#pragma once

#include <span>
#include <string>

#include "core/environment.h"
#include "core/publisher.h"
#include "fabric/host.h"

namespace weft::fabric {

// One warning of all variables of libfabric that the user has set to something dangerous, which
// ends with the line for the job script. Empty if all is well. It comes before libfabric's first
// call, which aborts on some.
std::string AdviceOnVariables(const Host& host, const Environment& environment);

// The same for defaults that the environment lacks, in a process whose libfabric may have read its
// variables already. Only the launcher can then set them.
std::string AdviceOnLateDefaults(std::span<const Default> defaults, const Environment& environment);

}  // namespace weft::fabric
