#pragma once

#include "cli/perf/side.h"
#include "cli/perf/workload.h"

// The workloads that send messages. On the client, each returns a result in the workload's unit.

namespace weft::perf {

absl::StatusOr<double> MeasureLatency(Side& side, const Workload& workload);
absl::StatusOr<double> MeasureStream(Side& side, const Workload& workload);
absl::StatusOr<double> MeasureLoop(Side& side, const Workload& workload);

}  // namespace weft::perf
