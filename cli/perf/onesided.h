#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "cli/driver/bootstrap_socket.h"
#include "cli/perf/bench_timer.h"
#include "cli/perf/workload.h"

namespace weft::perf {

// One-sided workloads load no plugin. They compare raw libfabric calls with the one-sided layer
// that is linked into this program.
inline constexpr std::array<std::string_view, 2> kOneSidedCandidates = {"floor", "weft"};

// Call only in a dedicated, single-threaded process. Several devices are fused into one.
absl::StatusOr<double> MeasureOneSided(const Workload& workload, size_t candidate,
                                       const std::vector<int>& devices,
                                       driver::BootstrapSocket& bootstrap, bool client,
                                       const RunLength& length);

}  // namespace weft::perf
