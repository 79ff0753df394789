#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "tests/soft_efa/device/network.h"

namespace weft::soft_efa {

// Starts a command, whose words end with a null, and serves `network` until it ends. Gives its exit
// status, as a shell would.
absl::StatusOr<int> ServeWhileRunning(Network& network, std::span<char*> command);

}  // namespace weft::soft_efa
