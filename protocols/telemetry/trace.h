#pragma once

#include <map>
#include <string>

#include "protocols/telemetry/books.h"
#include "protocols/telemetry/identity.h"
#include "protocols/telemetry/recorder.h"

namespace weft::telemetry {

// One instant, on both the steady and the wall clock.
struct Moment {
  Instant steady;
  WallClock::time_point wall;
};

// Returns each device's events and ongoing waits in the Trace Event format, which Perfetto reads.
// Timestamps are Unix time, so that the traces of several ranks can be compared.
std::string AsTrace(const Identity& identity, Moment now,
                    const std::map<std::string, Recorder::Events>& devices,
                    const Statement& statement);

}  // namespace weft::telemetry
