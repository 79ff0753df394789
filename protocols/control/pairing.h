#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "protocols/control/rail_index.h"

// Pairs local rails with a peer's rails.

namespace weft::control {

// Returns every pair, best first: pairs on one subnet lead, and among equals rail i with rail i.
std::vector<RailPair> RankPairs(size_t local_rails, size_t remote_rails,
                                absl::FunctionRef<bool(RailPair)> on_one_subnet);

// Returns up to `max_pairs` of `ranked`, best first, using each local rail once. A remote rail is
// shared only if a local rail would otherwise stay unused.
std::vector<RailPair> ChoosePairs(std::span<const RailPair> ranked, size_t max_pairs);

}  // namespace weft::control
