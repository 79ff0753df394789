#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "protocols/link/wire.h"

// Which of our rails talks to which of a peer's.

namespace weft::link {

// Every pair, best first: those on one subnet before the others, and then rail i with rail i.
std::vector<RailPair> RankPairs(size_t local_rails, size_t remote_rails,
                                absl::FunctionRef<bool(RailPair)> on_one_subnet);

// Up to `most` of the candidates, best first, with each local rail once. A remote rail is shared
// only by a local one that would otherwise stay unused.
std::vector<RailPair> ChoosePairs(std::span<const RailPair> ranked, size_t most);

}  // namespace weft::link
