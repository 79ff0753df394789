#pragma once

#include <string>

#include "protocols/telemetry/books.h"
#include "protocols/telemetry/identity.h"

namespace weft::telemetry {

struct Occasion {
  WallClock::time_point now;
  Duration interval;
  bool ended;
};

// Returns the snapshot in Prometheus's text format. docs/monitoring.md lists the metrics.
std::string AsMetrics(const Identity& identity, const Occasion& occasion,
                      const Statement& statement);

}  // namespace weft::telemetry
