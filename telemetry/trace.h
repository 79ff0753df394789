#pragma once

#include <map>
#include <string>

#include "telemetry/flight_recorder.h"
#include "telemetry/metrics_aggregator.h"
#include "telemetry/process_info.h"

namespace weft::telemetry {

// One instant, on both the steady and the wall clock.
struct ClockPair {
  Instant steady;
  WallClock::time_point wall;
};

// Returns each device's events and ongoing waits in the Trace Event format, which Perfetto reads.
// Timestamps are Unix time, so that the traces of several ranks can be compared.
std::string FormatTrace(const ProcessInfo& process_info, ClockPair now,
                        const std::map<std::string, FlightRecorder::Events>& devices,
                        const MetricsSnapshot& snapshot);

}  // namespace weft::telemetry
