#pragma once

#include <dlfcn.h>

#include <string>

namespace weft::fabric {

// Returns the path of the shared object that contains `symbol`, or else `fallback`.
inline std::string LoadedPathOf(const void* symbol, const std::string& fallback) {
  Dl_info info;
  return dladdr(symbol, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : fallback;
}

}  // namespace weft::fabric
