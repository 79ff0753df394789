#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/file_descriptor.h"

namespace weft::nccl_rig {

// What NCCL and its plugin say in one process with NCCL_DEBUG=INFO, kept in memory.
class DebugLog {
 public:
  static absl::StatusOr<DebugLog> Create();

  // Sets NCCL's variables in this process, which may be a child of the log's creator.
  void Capture() const;

  std::string Text() const;
  // The rest of each line that holds `start`, after that.
  std::vector<std::string> LinesAfter(std::string_view start) const;

 private:
  explicit DebugLog(FileDescriptor file) : file_(std::move(file)) {}

  std::string path() const;

  FileDescriptor file_;
};

}  // namespace weft::nccl_rig
