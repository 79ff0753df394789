#include "protocols/link/pairing.h"

#include "protocols/link/search.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

using link::RailPair;
using link::Search;
using Pairs = std::vector<RailPair>;

Pairs Ranked(size_t local, size_t remote) {
  return link::RankPairs(local, remote, [](RailPair) { return false; });
}

TEST(Pairing, TheSameSubnetComesBeforeTheSameNumber) {
  const auto on_one_subnet = [](RailPair pair) { return pair == RailPair{0, 1}; };
  EXPECT_EQ(link::ChoosePairs(link::RankPairs(3, 3, on_one_subnet), 3),
            (Pairs{{0, 1}, {2, 2}, {1, 0}}));
  EXPECT_EQ(link::ChoosePairs(link::RankPairs(2, 2, [](RailPair) { return true; }), 2),
            (Pairs{{0, 0}, {1, 1}}));
  EXPECT_EQ(link::ChoosePairs(link::RankPairs(1, 4, on_one_subnet), 1), (Pairs{{0, 1}}));
}

TEST(Search, TriesOnlyThePreferredPairsWhileTheyAnswer) {
  Search search;
  search.Aim(Ranked(2, 3), 2, Instant());
  EXPECT_EQ(search.TakeCalls(Instant()), (Pairs{{0, 0}, {1, 1}}));
  search.OnAnswer({1, 1});
  EXPECT_FALSE(search.Over(Instant()));
  search.OnAnswer({0, 0});
  EXPECT_TRUE(search.Over(Instant()));
  EXPECT_EQ(search.TakeCalls(Instant() + Search::kPatienceInAll), Pairs());
}

TEST(Search, PrefersALateAnswerToAStandIn) {
  const Instant later = Instant() + Search::kPatienceWithPreferred;
  Search search;
  search.Aim(Ranked(2, 2), 2, Instant());
  search.TakeCalls(Instant());
  search.OnAnswer({0, 0});
  EXPECT_EQ(search.NextDeadline(), later);
  EXPECT_EQ(search.TakeCalls(later), (Pairs{{1, 0}}));
  search.OnAnswer({1, 0});
  EXPECT_EQ(search.Found(), (Pairs{{0, 0}, {1, 0}}));
  EXPECT_FALSE(search.Over(later));
  EXPECT_TRUE(search.Over(Instant() + Search::kPatienceInAll));
  search.OnAnswer({1, 1});
  EXPECT_EQ(search.Found(), (Pairs{{0, 0}, {1, 1}}));
}

TEST(Search, WaitsForAFirstAnswerUntilEveryPairHasFailed) {
  const Instant much_later = Instant() + 100 * Search::kPatienceInAll;
  Search search;
  search.Aim(Ranked(1, 2), 1, Instant());
  EXPECT_EQ(search.TakeCalls(much_later).size(), 2);
  search.OnFailure({0, 0});
  EXPECT_FALSE(search.Over(much_later));
  search.OnFailure({0, 1});
  EXPECT_TRUE(search.Over(much_later));
  EXPECT_EQ(search.Found(), Pairs());
}

}  // namespace
}  // namespace weft::test
