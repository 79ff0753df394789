#pragma once

#include "cli/perf/bench_side.h"
#include "cli/perf/workload.h"

// The workloads that send messages. On the client, each returns a result in the workload's unit.

namespace weft::perf {

absl::StatusOr<double> MeasureLatency(BenchSide& side, const Workload& workload);
absl::StatusOr<double> MeasureStream(BenchSide& side, const Workload& workload);
absl::StatusOr<double> MeasureLoop(BenchSide& side, const Workload& workload);

}  // namespace weft::perf
