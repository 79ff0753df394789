#pragma once

#include <string>

// Both are for a process that has no other thread yet.

namespace weft::nccl_rig {

void SetVariable(const std::string& name, const std::string& value);

// Has NCCL load the plugin that was built, and fail instead of taking another network.
void SelectWeft();

}  // namespace weft::nccl_rig
