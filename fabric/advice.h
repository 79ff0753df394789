#pragma once

#include <string>

#include "core/environment.h"
#include "fabric/host.h"

namespace weft::fabric {

// One warning of all variables of libfabric that are dangerous or lacking, which ends with the line
// for the job script. Empty if all is well. It comes before libfabric's first call, which aborts on
// some; and as an MPI library may make that call, only the launcher can set them.
std::string AdviceOnVariables(const Host& host, const Environment& environment);

}  // namespace weft::fabric
