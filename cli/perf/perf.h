#pragma once

#include <string>
#include <vector>

#include "cli/perf/contender.h"
#include "cli/perf/report.h"
#include "cli/perf/side.h"

// Measures plugins through the net ABI, and the one-sided layer. Every measurement has a fresh pair
// of processes. Where a workload has both sides working for a given time, those of a round take
// short turns, so that a noisy spell falls on all plugins alike.

namespace weft::perf {

struct Options {
  std::vector<Contender> contenders;
  std::vector<Workload> workloads;
  size_t rounds = 7;
  Effort effort{.time = std::chrono::milliseconds(400)};
  // Several are fused into one.
  std::vector<int> devices = {0};
  // For any one measurement, and for the server's wait for a client.
  Duration time_limit = std::chrono::minutes(5);
};

// Against a server at `peer`, or if that is empty, against one that it starts on this host.
absl::StatusOr<Report> Measure(const Options& options, const std::string& peer);

// Serves one client. It names plugins only by their place in the server's own list.
absl::Status Serve(const Options& options, const std::string& address);

}  // namespace weft::perf
