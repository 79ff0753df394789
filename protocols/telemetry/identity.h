#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <string_view>

#include "protocols/telemetry/reading.h"

// How processes and endpoints are named to the outside.

namespace weft::telemetry {

using WallClock = std::chrono::system_clock;

struct Identity {
  static Identity OfThisProcess();

  // No other process has it, and it is fit for a file's name.
  std::string name;
  std::string host;
  pid_t pid = 0;
  // As a launcher has said, if any has.
  std::string rank;
  std::string job;
  WallClock::time_point started;
};

// An id keeps strangers from posing as a peer, so files get only a hash that does not give it away.
Alias AliasOf(uint64_t endpoint_id);
std::string Format(Alias alias);

// Printable and between quotes, in a way that Prometheus and JSON read alike.
std::string Quoted(std::string_view text);

}  // namespace weft::telemetry
