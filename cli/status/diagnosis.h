#pragma once

#include <string>
#include <vector>

#include "cli/status/wait_graph.h"

namespace weft::status {

// Something that holds a job up.
struct Finding {
  // The surest cause first.
  enum class Kind { kSilent, kUnreachable, kEnded, kLate, kStuck, kCircle, kRailOut };

  Kind kind;
  // Whom to look at. Null for a peer that has no file.
  const Process* process;
  // How many other processes it holds up, or for a rail how many peers have lost it.
  size_t affected;
  // The longest wait for it.
  double seconds;
  std::string text;
  // Another process on its host waits on the network, and it may be waiting for that one.
  bool may_be_blameless = false;
};

std::string_view NameOf(Finding::Kind kind);

// The likeliest cause first.
std::vector<Finding> Diagnose(const Job& job, const WaitGraph& graph);

}  // namespace weft::status
