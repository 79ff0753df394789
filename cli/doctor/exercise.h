#pragma once

#include "cli/doctor/rail_end.h"

namespace weft::doctor {

// Connects to `handle`, and tests the rail in each direction: exact data, latency, bandwidth.
// Exactly one of the two ends goes first.
Reading Exercise(RailEnd& end, std::string_view handle, bool goes_first, const Terms& terms);

// How long that may take.
inline Duration LimitOfAnExercise(const Terms& terms) { return terms.timeout + 6 * terms.time; }

}  // namespace weft::doctor
