#pragma once

#include <string_view>

namespace weft::nccl_rig {

// Implements cudaGetDriverEntryPoint. Unimplemented calls return CUDA_ERROR_NOT_SUPPORTED.
void* FindDriverCall(std::string_view name);

}  // namespace weft::nccl_rig
