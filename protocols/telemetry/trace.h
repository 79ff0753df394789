#pragma once

#include <map>
#include <string>

#include "protocols/telemetry/books.h"
#include "protocols/telemetry/identity.h"
#include "protocols/telemetry/recorder.h"

namespace weft::telemetry {

// One moment, by both clocks.
struct Moment {
  Instant steady;
  WallClock::time_point wall;
};

// In the Trace Event format, which Perfetto reads: each device's events, and the waits that are
// still going on. Times are Unix time, so that the traces of several ranks can be compared.
std::string AsTrace(const Identity& identity, Moment now,
                    const std::map<std::string, Recorder::Events>& devices,
                    const Statement& statement);

}  // namespace weft::telemetry
