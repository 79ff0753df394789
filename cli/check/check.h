#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/clock.h"

namespace weft::check {

struct Options {
  // A path, a library's name, or what NCCL_NET_PLUGIN would be set to.
  std::string plugin;
  // Shell patterns, or the name of a level. No `chosen` means all.
  std::vector<std::string> chosen;
  std::vector<std::string> left_out;
  // The newest that the plugin has, unless it is set.
  std::optional<int> version;
  int device = 0;
  Duration time_limit = std::chrono::seconds(30);
  int jobs = 2;
  // Holds any plugin to Weft's promises.
  bool strict = false;
  bool json = false;
};

// Prints the chosen cases.
absl::Status List(const Options& options, std::ostream& out);
// Runs them and prints the report. Fails if one that counts did.
absl::Status Run(const Options& options, std::ostream& out);

}  // namespace weft::check
