#pragma once

#include "cli/doctor/rail_end.h"

namespace weft::doctor {

// Connects to `handle`, and tests data integrity, latency and bandwidth in each direction. Exactly
// one of the two hosts must set `goes_first`.
Reading Exercise(RailEnd& end, std::string_view handle, bool goes_first, const Terms& terms);

// The time limit for BenchmarkRail.
inline Duration LimitOfAnExercise(const Terms& terms) { return terms.timeout + 6 * terms.time; }

}  // namespace weft::doctor
