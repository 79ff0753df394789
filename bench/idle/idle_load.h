#pragma once

#include <memory>
#include <string>

#include "cli/driver/rank.h"

namespace weft::bench {

// Idle resources of one kind that a rank holds. Each comm has carried one message.
class IdleLoad : NonMovable {
 public:
  virtual ~IdleLoad() = default;
  virtual absl::Status Add(driver::Rank& rank, size_t count) = 0;
};

// Comms from the rank to itself, so that they have the same peer as the timed traffic.
std::unique_ptr<IdleLoad> CreateIdleComms();
// MRs of one page each, on a receive comm.
std::unique_ptr<IdleLoad> CreateIdleRegistrations();
// Ranks of `plugin` in other processes, with a comm each way. It forks, so call it before any
// thread starts.
absl::StatusOr<std::unique_ptr<IdleLoad>> CreateIdlePeers(const std::string& plugin,
                                                          size_t max_count);

}  // namespace weft::bench
