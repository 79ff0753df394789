#pragma once

#include "cli/perf/side.h"
#include "cli/perf/workload.h"

// The workloads that move no messages. Each gives the client its figure, in the workload's unit.

namespace weft::perf {

absl::StatusOr<double> MeasureRegistration(Side& side, const Workload& workload);
absl::StatusOr<double> MeasureSetup(Side& side, const Workload& workload);
absl::StatusOr<double> MeasureMemory(Side& side, const Workload& workload);

}  // namespace weft::perf
