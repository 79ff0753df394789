#pragma once

#include <span>

#include "cli/driver/child.h"

namespace weft::nccl_rig {

// Returns when all ranks have ended, or soon after one has failed, as the others may then wait for
// it for ever.
absl::Status AwaitAll(std::span<driver::Child> ranks);

}  // namespace weft::nccl_rig
