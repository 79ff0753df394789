#pragma once

#include <string>
#include <vector>

#include "cli/status/wait_graph.h"

namespace weft::status {

// A possible cause of a stalled job.
struct Finding {
  // Ordered from the most certain cause to the least.
  enum class Kind { kSilent, kUnreachable, kEnded, kLate, kStuck, kCycle, kRailDown };

  Kind kind;
  // The suspect. Null for a peer that has no metrics file.
  const Process* process;
  // The number of blocked processes, or for kRailDown the number of affected peers.
  size_t affected;
  // The longest wait for the suspect.
  double seconds;
  std::string text;
  // The suspect may only be waiting for another process on its host, which waits on the network.
  bool may_wait_locally = false;
};

std::string_view NameOf(Finding::Kind kind);

// Returns the likeliest cause first.
std::vector<Finding> Diagnose(const Job& job, const WaitGraph& graph);

}  // namespace weft::status
