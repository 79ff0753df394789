#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "tests/soft_efa/device/network.h"

namespace weft::soft_efa {

// Starts `command`, a null-terminated argv, and serves `network` until the command exits. Returns
// its exit status, as a shell would.
absl::StatusOr<int> ServeWhileRunning(Network& network, std::span<char*> command);

}  // namespace weft::soft_efa
