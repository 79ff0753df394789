#pragma once

#include <dlfcn.h>

#include <string>

namespace weft::fabric {

// The file from which the loader has taken `symbol`.
inline std::string LoadedPathOf(const void* symbol, const std::string& fallback) {
  Dl_info info;
  return dladdr(symbol, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : fallback;
}

}  // namespace weft::fabric
