#pragma once

#include "cli/doctor/doctor.h"

namespace weft::doctor {

// Meets the other host's doctor, and adds the peer, the rails and their findings to a report that
// has this node. After a failure it holds what was learnt until then.
absl::Status Visit(const Options& options, Report& report);

}  // namespace weft::doctor
