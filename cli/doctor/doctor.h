#pragma once

#include <string>

#include "absl/status/status.h"
#include "cli/doctor/report.h"

namespace weft::doctor {

struct Options {
  // HOST:PORT, in at most one of the two.
  std::string listen;
  std::string peer;
  // For the other host to turn up.
  Duration wait = std::chrono::minutes(2);
  Terms terms;
  // Advice, too, makes it unhealthy.
  bool strict = false;
};

// Both fail with InvalidArgument.
absl::Status CheckTerms(const Terms& terms);
absl::Status CheckOptions(const Options& options);

// Forks, so the process must have one thread.
Report Diagnose(const Options& options);

}  // namespace weft::doctor
