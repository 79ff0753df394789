#pragma once

#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace weft::nccl_rig {

// Where each function and variable of a loaded library is in memory, exported or not.
using Symbols = std::map<std::string, std::span<std::byte>, std::less<>>;

// `library` is from dlopen, and must not be stripped.
absl::StatusOr<Symbols> ReadSymbols(void* library);

// Patches a loaded function in memory to jump to `target`. If `argument` is not null, it replaces
// the call's first argument. No thread may be running in the library.
absl::Status Redirect(std::span<std::byte> function, void* target, const void* argument = nullptr);

}  // namespace weft::nccl_rig
