#pragma once

#include <dlfcn.h>

#include "nccl_api/abi.h"

namespace weft {

// Weft's own table, for a plugin that adds a fault to it.
inline const nccl::Table<12>& Honest() noexcept {
  static const void* const kTable =
      dlsym(dlopen("nccl_api/libnccl-net-weft.so", RTLD_NOW), "ncclNetPlugin_v12");
  return *static_cast<const nccl::Table<12>*>(kTable);
}

}  // namespace weft
