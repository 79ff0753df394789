#include "protocols/control/pairing.h"

#include "tests/support/must.h"

namespace weft::test {
namespace {

using control::RailPair;
using Pairs = std::vector<RailPair>;

TEST(Pairing, TheSameSubnetComesBeforeTheSameNumber) {
  const auto on_one_subnet = [](RailPair pair) { return pair == RailPair{0, 1}; };
  EXPECT_EQ(control::ChoosePairs(control::RankPairs(3, 3, on_one_subnet), 3),
            (Pairs{{0, 1}, {2, 2}, {1, 0}}));
  EXPECT_EQ(control::ChoosePairs(control::RankPairs(2, 2, [](RailPair) { return true; }), 2),
            (Pairs{{0, 0}, {1, 1}}));
  EXPECT_EQ(control::ChoosePairs(control::RankPairs(1, 4, on_one_subnet), 1), (Pairs{{0, 1}}));
}

}  // namespace
}  // namespace weft::test
