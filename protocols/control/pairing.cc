#include "protocols/control/pairing.h"

#include <algorithm>
#include <utility>

namespace weft::control {

std::vector<RailPair> RankPairs(size_t local_rails, size_t remote_rails,
                                absl::FunctionRef<bool(RailPair)> on_one_subnet) {
  std::vector<RailPair> pairs;
  for (size_t local = 0; local < local_rails; ++local) {
    // Each local rail starts at its own index, so that fallbacks do not all pick remote rail 0.
    for (size_t step = 0; step < remote_rails; ++step) {
      pairs.push_back(
          {static_cast<LocalRail>(local), static_cast<RemoteRail>((local + step) % remote_rails)});
    }
  }
  std::ranges::stable_sort(pairs, {}, [&](RailPair pair) {
    return std::pair(!on_one_subnet(pair), Index(pair.local) != Index(pair.remote));
  });
  return pairs;
}

std::vector<RailPair> ChoosePairs(std::span<const RailPair> ranked, size_t max_pairs) {
  std::vector<RailPair> chosen;
  const auto uses = [&chosen](auto side, RailPair pair) {
    return std::ranges::count(chosen, pair.*side, side) != 0;
  };
  for (const bool may_share : {false, true}) {
    for (const RailPair pair : ranked) {
      if (chosen.size() == max_pairs) return chosen;
      if (!uses(&RailPair::local, pair) && (may_share || !uses(&RailPair::remote, pair))) {
        chosen.push_back(pair);
      }
    }
  }
  return chosen;
}

}  // namespace weft::control
