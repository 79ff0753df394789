#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/environment.h"

namespace weft::nccl {

// Environment variables as NCCL sees them. From 2.28.7 on, NCCL reads them through its env plugin,
// if one is loaded, which may hide or override the process's values.
struct NcclEnvironment {
  static NcclEnvironment Read(std::span<const char* const> names);

  Environment variables;
  // The env plugin's name. Empty if there is none.
  std::string plugin;
};

// Returns the version, such as 22602, of the NCCL library that contains `function`. Returns nullopt
// if the containing object does not export ncclGetVersion.
std::optional<int> NcclVersionOf(const void* function);

}  // namespace weft::nccl
