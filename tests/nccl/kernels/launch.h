#pragma once

#include <deque>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "tests/nccl/kernels/task.h"

namespace weft::nccl_rig {

// Tasks that run side by side.
using Stage = std::vector<Task>;

// What the arguments of one kernel ask for.
struct Launch {
  // Ends the process if they ask for more than the CPU kernels can do. `functions` is NCCL's table
  // of its function numbers.
  static Launch Decode(std::span<const std::byte> arguments, const Layout& layout,
                       std::span<const int> functions, Memory& memory);

  // Channels run side by side, and the stages of each in order.
  std::vector<std::deque<Stage>> channels;
  // NCCL sets it to end its kernels.
  uint32_t* abort_flag = nullptr;
  // Such as "ring Simple".
  std::set<std::string> kinds;
};

}  // namespace weft::nccl_rig
