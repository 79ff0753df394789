#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/environment.h"

namespace weft::startup {

// Variables as NCCL finds them. From 2.28.7 on it asks its environment plugin, if it has loaded
// one, and that may hide or replace what the process has.
struct NcclEnvironment {
  static NcclEnvironment Read(std::span<const char* const> names);

  Environment variables;
  // The name of that plugin. Empty if there is none.
  std::string plugin;
};

// The release of the NCCL that `function` belongs to, such as 22602. Nothing if it is another
// program's, or if that does not export its version.
std::optional<int> NcclVersionOf(const void* function);

}  // namespace weft::startup
