#include "protocols/control/pairing.h"

#include "tests/support/must.h"

namespace weft::test {
namespace {

using control::RailPair;
using Pairs = std::vector<RailPair>;

RailPair PairOf(uint8_t local, uint8_t remote) {
  return {control::LocalRail{local}, control::RemoteRail{remote}};
}

TEST(Pairing, TheSameSubnetComesBeforeTheSameNumber) {
  const auto on_one_subnet = [](RailPair pair) { return pair == PairOf(0, 1); };
  EXPECT_EQ(control::ChoosePairs(control::RankPairs(3, 3, on_one_subnet), 3),
            (Pairs{PairOf(0, 1), PairOf(2, 2), PairOf(1, 0)}));
  EXPECT_EQ(control::ChoosePairs(control::RankPairs(2, 2, [](RailPair) { return true; }), 2),
            (Pairs{PairOf(0, 0), PairOf(1, 1)}));
  EXPECT_EQ(control::ChoosePairs(control::RankPairs(1, 4, on_one_subnet), 1),
            (Pairs{PairOf(0, 1)}));
}

}  // namespace
}  // namespace weft::test
