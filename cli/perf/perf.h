#pragma once

#include <string>
#include <vector>

#include "cli/perf/bench_side.h"
#include "cli/perf/candidate.h"
#include "cli/perf/report.h"

// Measures plugins through the net ABI, and the one-sided layer. Every measurement has a fresh pair
// of processes. For timed two-sided workloads, the candidates of a round alternate in short time
// slices, so that noise affects all of them equally.

namespace weft::perf {

struct Options {
  std::vector<Candidate> candidates;
  std::vector<Workload> workloads;
  size_t rounds = 7;
  RunLength length{.time = std::chrono::milliseconds(400)};
  // Several devices are fused into one.
  std::vector<int> devices = {0};
  // Applies to each measurement, and to the server's wait for a client.
  Duration timeout = std::chrono::minutes(5);
};

// Measures against the server at `peer`. If `peer` is empty, forks a server on this host.
absl::StatusOr<Report> Measure(const Options& options, const std::string& peer);

// Serves one client. The client can select plugins only by index in the server's own list.
absl::Status Serve(const Options& options, const std::string& address);

}  // namespace weft::perf
