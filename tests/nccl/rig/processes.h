#pragma once

#include <span>

#include "cli/driver/child_process.h"

namespace weft::nccl_rig {

// Returns when all ranks have exited, or soon after the first failure, since the other ranks may
// then hang.
absl::Status AwaitAll(std::span<driver::ChildProcess> ranks);

}  // namespace weft::nccl_rig
