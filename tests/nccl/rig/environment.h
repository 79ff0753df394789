#pragma once

#include <string>

// Call these only while the process has a single thread.

namespace weft::nccl_rig {

void SetVariable(const std::string& name, const std::string& value);

// Makes NCCL load the built plugin, and fail instead of falling back to another network.
void SelectWeft();

}  // namespace weft::nccl_rig
