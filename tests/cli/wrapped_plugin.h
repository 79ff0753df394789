#pragma once

#include <dlfcn.h>

#include "nccl_api/abi.h"

namespace weft {

// Returns the built plugin's vtable, for a wrapper plugin that injects a fault.
inline const nccl::NetVtable<12>& WeftVtable() noexcept {
  static const void* const kTable =
      dlsym(dlopen("nccl_api/libnccl-net-weft.so", RTLD_NOW), "ncclNetPlugin_v12");
  return *static_cast<const nccl::NetVtable<12>*>(kTable);
}

}  // namespace weft
