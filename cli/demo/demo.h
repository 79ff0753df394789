#pragma once

#include <cstdint>
#include <ostream>
#include <string>

#include "absl/status/status.h"

namespace weft::demo {

struct Options {
  std::string plugin;
  size_t ranks = 4;
  uint64_t max_size = uint64_t{64} << 20;
  bool json = false;
};

// Runs a verified ring all-reduce of each size among local processes, and prints the times. Fails
// if any value is wrong. Uses the provider that a job would. With tcp it uses loopback, unless the
// environment names an interface.
absl::Status Run(const Options& options, std::ostream& out);

}  // namespace weft::demo
