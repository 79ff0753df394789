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
  // Shell patterns, or the name of a level. An empty `include` selects all cases.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  // The ABI version. Defaults to the plugin's newest.
  std::optional<int> version;
  int device = 0;
  Duration timeout = std::chrono::seconds(30);
  int jobs = 2;
  // Counts failed promise.* cases for any plugin, and not only for Weft.
  bool strict = false;
  bool json = false;
};

// Prints the selected cases.
absl::Status List(const Options& options, std::ostream& out);
// Runs the selected cases and prints the report. Fails if an abi.* case did, or any when strict.
absl::Status Run(const Options& options, std::ostream& out);

}  // namespace weft::check
