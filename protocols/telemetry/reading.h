#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocols/telemetry/counts.h"

// What a station says of itself. Counts are of what has happened since its last reading, and the
// rest is as things stand.

namespace weft::telemetry {

// Stands for an endpoint, in its own process and in its peers'.
enum class Alias : uint64_t {};

struct PeerName {
  // Its address until it has introduced itself, and then `process` is 0.
  std::string host;
  uint32_t process = 0;
};

struct PeerState {
  Backlogs backlogs;
  Duration silence{};
  // A bit for each of our rails.
  uint32_t rails_out = 0;
};

struct PeerReading {
  Alias alias{};
  PeerName name;
  Counts counts;
  PeerState state;
  bool lost = false;
  // Of the station's readings of this peer.
  bool first = false;
  bool last = false;
};

struct RailReading {
  std::string name;
  bool standby = false;
  Counts counts;
  Histogram latency;
  Backlog backlog;
  uint64_t peers_out = 0;
};

struct Reading {
  std::string device;
  std::string_view protocol;
  Alias endpoint{};
  // Those that belong to no peer.
  Counts counts;
  Histogram latency;
  std::vector<RailReading> rails;
  // Without those of which there is nothing to say.
  std::vector<PeerReading> peers;
};

}  // namespace weft::telemetry
