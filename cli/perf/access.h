#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "cli/perf/carrier.h"
#include "cli/perf/timekeeper.h"
#include "cli/perf/workload.h"

namespace weft::perf {

using CarrierOpener =
    absl::FunctionRef<absl::StatusOr<std::unique_ptr<Carrier>>(const Carrier::Plan&)>;

// Runs a one-sided workload and verifies its data. On the client, returns the result in the
// workload's unit. The backend is closed only after `barrier`, which waits for the other side.
absl::StatusOr<double> MeasureAccess(const Workload& workload, bool client, const Effort& effort,
                                     CarrierOpener open, absl::FunctionRef<absl::Status()> meet);

}  // namespace weft::perf
