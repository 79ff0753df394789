#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "cli/driver/line.h"
#include "cli/perf/timekeeper.h"
#include "cli/perf/workload.h"

namespace weft::perf {

// One-sided workloads load no plugin. They compare raw libfabric calls with the one-sided layer
// that is linked into this program.
inline constexpr std::array<std::string_view, 2> kOneSidedContenders = {"floor", "weft"};

// Call only in a dedicated, single-threaded process. Several devices are fused into one.
absl::StatusOr<double> MeasureOneSided(const Workload& workload, size_t contender,
                                       const std::vector<int>& devices, driver::Line& line,
                                       bool client, const Effort& effort);

}  // namespace weft::perf
