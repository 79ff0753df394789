#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocols/telemetry/counts.h"

// A worker's statistics. Counters and histograms cover the time since its previous sample, and the
// other fields are current values.

namespace weft::telemetry {

// Identifies a worker in its own process's files and in those of its peers.
enum class Alias : uint64_t {};

struct PeerName {
  // Until the peer's hello arrives, this is its address and `pid` is 0.
  std::string host;
  uint32_t process = 0;
};

struct PeerState {
  Backlogs backlogs;
  Duration silence{};
  // A bit for each local rail that is down for this peer.
  uint32_t rails_out = 0;
};

struct PeerReading {
  Alias alias{};
  PeerName name;
  Counts counts;
  PeerState state;
  bool lost = false;
  // Whether this is the worker's first, or last, sample of this peer.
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
  // The counts that belong to no peer.
  Counts counts;
  Histogram latency;
  std::vector<RailReading> rails;
  // Omits idle peers that have nothing to report.
  std::vector<PeerReading> peers;
};

}  // namespace weft::telemetry
