#pragma once

#include "cli/perf/bench_side.h"
#include "cli/perf/workload.h"

// The workloads that send no messages. On the client, each returns a result in the workload's unit.

namespace weft::perf {

absl::StatusOr<double> MeasureRegistration(BenchSide& side, const Workload& workload);
absl::StatusOr<double> MeasureSetup(BenchSide& side, const Workload& workload);
absl::StatusOr<double> MeasureMemory(BenchSide& side, const Workload& workload);

}  // namespace weft::perf
