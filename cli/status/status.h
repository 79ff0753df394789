#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/clock.h"

namespace weft::status {

struct Options {
  // What WEFT_METRICS_DIR is to the job.
  std::string folder;
  std::vector<std::string> ranks;
  bool rails = false;
  bool peers = false;
  bool json = false;
  // Shorter waits are not held against anyone.
  Duration least_wait = std::chrono::seconds(2);
  Duration refresh = std::chrono::seconds(2);
};

absl::Status Show(const Options& options, std::ostream& out);
// Returns only once the output fails. A folder that has no metrics yet is waited for.
absl::Status Watch(const Options& options, std::ostream& out);

}  // namespace weft::status
