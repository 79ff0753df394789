#pragma once

#include <map>
#include <string_view>

// A {name, function} entry. The cast checks the function against the signature in CUDA's header.
#define WEFT_CUDA_CALL(name, ...) \
  {#name, reinterpret_cast<void*>(static_cast<decltype(&(name))>(__VA_ARGS__))}

namespace weft::nccl_rig {

// Returns the CUDA runtime functions that NCCL calls, by name without a suffix such as _v2.
std::map<std::string_view, void*> RuntimeCalls(int cuda_major);

}  // namespace weft::nccl_rig
