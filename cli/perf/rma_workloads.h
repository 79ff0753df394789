#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "cli/perf/bench_timer.h"
#include "cli/perf/rma_backend.h"
#include "cli/perf/workload.h"

namespace weft::perf {

using BackendFactory =
    absl::FunctionRef<absl::StatusOr<std::unique_ptr<RmaBackend>>(const RmaBackend::Params&)>;

// Runs a one-sided workload and verifies its data. On the client, returns the result in the
// workload's unit. The backend is closed only after `barrier`, which waits for the other side.
absl::StatusOr<double> MeasureRma(const Workload& workload, bool client, const RunLength& length,
                                  BackendFactory open, absl::FunctionRef<absl::Status()> barrier);

}  // namespace weft::perf
