#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/status/status.h"

namespace weft::telemetry {

// Where the files go. But for making one, any call may block for good, as on a file server that is
// gone. Not thread-safe.
class Folder {
 public:
  // A relative path starts at today's working directory.
  explicit Folder(const std::string& path);

  // A reader finds the whole of the old text, or of the new. Makes the folder if it is missing.
  absl::Status Replace(std::string_view name, std::string_view text) const;
  // Whether someone has asked for a trace since the last call. The first says no.
  bool TakeRequest();

 private:
  // Inode and time of change; zeros if there is no such file.
  using Stamp = std::tuple<uint64_t, int64_t, int64_t>;

  std::string path_;
  std::optional<Stamp> request_;
};

}  // namespace weft::telemetry
