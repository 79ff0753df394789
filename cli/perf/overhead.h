#pragma once

#include "cli/perf/side.h"
#include "cli/perf/workload.h"

// The workloads that send no messages. On the client, each returns a result in the workload's unit.

namespace weft::perf {

absl::StatusOr<double> MeasureRegistration(Side& side, const Workload& workload);
absl::StatusOr<double> MeasureSetup(Side& side, const Workload& workload);
absl::StatusOr<double> MeasureMemory(Side& side, const Workload& workload);

}  // namespace weft::perf
