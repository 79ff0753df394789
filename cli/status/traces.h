#pragma once

#include <ostream>

#include "cli/status/status.h"

namespace weft::status {

// Asks every running process to dump its flight recorder, and prints the paths of the trace files.
// Fails if any process does not write one in time.
absl::Status CollectTraces(const Options& options, std::ostream& out);

}  // namespace weft::status
