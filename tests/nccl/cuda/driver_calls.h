#pragma once

#include <string_view>

namespace weft::nccl_rig {

// For cudaGetDriverEntryPoint. A call that the stand-in lacks gives CUDA_ERROR_NOT_SUPPORTED.
void* FindDriverCall(std::string_view name);

}  // namespace weft::nccl_rig
