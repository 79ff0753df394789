#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/file_descriptor.h"

namespace weft {

// An anonymous file in memory, for a library that takes its input only by path.
struct MemoryFile {
  static absl::StatusOr<MemoryFile> Create(std::span<const std::byte> content);

  FileDescriptor descriptor;
  // Valid while the descriptor is open, also in a child process.
  std::string path;
};

}  // namespace weft
