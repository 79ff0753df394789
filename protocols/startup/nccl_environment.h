#pragma once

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

}  // namespace weft::startup
