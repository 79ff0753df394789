#pragma once

#include "cli/doctor/rail_connection.h"

namespace weft::doctor {

// Connects to `handle`, and tests data integrity, latency and bandwidth in each direction. Exactly
// one of the two hosts must set `goes_first`.
RailResult BenchmarkRail(RailConnection& connection, std::string_view handle, bool goes_first,
                         const TestParams& params);

// The time limit for BenchmarkRail.
inline Duration BenchmarkTimeout(const TestParams& params) {
  return params.timeout + 6 * params.time;
}

}  // namespace weft::doctor
