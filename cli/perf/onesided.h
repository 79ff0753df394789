#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "cli/driver/line.h"
#include "cli/perf/timekeeper.h"
#include "cli/perf/workload.h"

namespace weft::perf {

// One-sided workloads take no plugin: they compare bare libfabric calls with the layer that is
// linked in.
inline constexpr std::array<std::string_view, 2> kOneSidedContenders = {"floor", "weft"};

// For a process that is there for this alone, and has one thread. Several devices are fused.
absl::StatusOr<double> MeasureOneSided(const Workload& workload, size_t contender,
                                       const std::vector<int>& devices, driver::Line& line,
                                       bool client, const Effort& effort);

}  // namespace weft::perf
