#pragma once

#include <dlfcn.h>

#include <string>

#include "nccl_api/abi.h"

namespace weft::nccl_rig {

// Returns the built plugin's vtable, for a wrapper plugin that forwards NCCL's calls.
template <int kVersion>
const nccl::NetVtable<kVersion>& WeftVtable() {
  static const void* const kTable = dlsym(dlopen("nccl_api/libnccl-net-weft.so", RTLD_NOW),
                                          ("ncclNetPlugin_v" + std::to_string(kVersion)).c_str());
  return *static_cast<const nccl::NetVtable<kVersion>*>(kTable);
}

}  // namespace weft::nccl_rig
