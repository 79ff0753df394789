#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/status/status.h"

namespace weft::telemetry {

// The directory for metrics and traces. Any call but the constructor may block forever, as on an
// unreachable file server. Not thread-safe.
class OutputDir {
 public:
  // A relative path is resolved against the working directory at construction.
  explicit OutputDir(const std::string& path);

  // Replaces the file atomically. Creates the directory if it is missing.
  absl::Status ReplaceFile(std::string_view name, std::string_view text) const;
  // Returns true if trace.request was created or touched since the last call; false on the first.
  bool PollTraceRequest();

 private:
  // The inode and mtime; zeros if the file does not exist.
  using FileStamp = std::tuple<uint64_t, int64_t, int64_t>;

  std::string path_;
  std::optional<FileStamp> request_stamp_;
};

}  // namespace weft::telemetry
