#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/file_descriptor.h"

namespace weft::nccl_rig {

// One process's NCCL_DEBUG=INFO log, including the plugin's lines, kept in a memfd.
class DebugLog {
 public:
  static absl::StatusOr<DebugLog> Create();

  // Directs NCCL's log here. The calling process may be a child of the log's creator.
  void Capture() const;

  std::string Text() const;
  // Returns the text after `start`, for each line that contains it.
  std::vector<std::string> LinesAfter(std::string_view start) const;

 private:
  explicit DebugLog(FileDescriptor file) : file_(std::move(file)) {}

  std::string path() const;

  FileDescriptor file_;
};

}  // namespace weft::nccl_rig
