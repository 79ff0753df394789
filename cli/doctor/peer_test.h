#pragma once

#include "cli/doctor/doctor.h"

namespace weft::doctor {

// Connects to the other host's doctor, and adds the peer, the rail results and their findings to
// `report`, which must already describe this node. On failure, `report` keeps the results so far.
absl::Status TestWithPeer(const Options& options, Report& report);

}  // namespace weft::doctor
