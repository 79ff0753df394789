#pragma once

#include <memory>
#include <string>

#include "cli/driver/rank.h"

namespace weft::bench {

// Things of one kind that a rank has, and leaves idle. Each comm has carried a message.
class Crowd : Pinned {
 public:
  virtual ~Crowd() = default;
  virtual absl::Status Add(driver::Rank& rank, size_t count) = 0;
};

// From the rank to itself, so that they share their peer with the traffic that is timed.
std::unique_ptr<Crowd> CrowdOfComms();
// A page each, on a receiving comm.
std::unique_ptr<Crowd> CrowdOfRegistrations();
// Ranks of `plugin` in other processes, with a comm each way. It forks, so call it before any
// thread starts.
absl::StatusOr<std::unique_ptr<Crowd>> CrowdOfPeers(const std::string& plugin, size_t most);

}  // namespace weft::bench
