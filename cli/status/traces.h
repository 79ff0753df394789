#pragma once

#include <ostream>

#include "cli/status/status.h"

namespace weft::status {

// Asks every running process for its flight recorder, and prints the files once they are written.
// Fails if one stays away.
absl::Status CollectTraces(const Options& options, std::ostream& out);

}  // namespace weft::status
