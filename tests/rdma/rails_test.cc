// How rails pair up, and how messages are striped across them.

#include <deque>

#include "tests/rdma/simulated.h"

namespace weft::test {
namespace {

using sim::PathState;
using sim::Simulator;
using Routes = std::set<std::pair<int, int>>;

struct Hosts {
  Hosts(const std::vector<int>& alices, const std::vector<int>& bobs) {
    alice.UseDevices(alices);
    bob.UseDevices(bobs);
  }

  Routes RoutesOfOneMessage() {
    const Connection connection(alice, bob, 2 * kMiB);
    LetSettle();
    const WriteLog log;
    EXPECT_TRUE(connection.TryTransfer(2 * kMiB));
    return log.Routes();
  }

  TestRank alice;
  TestRank bob;
};

// As under NCCL, each end keeps eight messages in flight and tests its oldest.
void RunStream(const Connection& connection, size_t size, size_t messages) {
  struct Side {
    TestComm& end;
    size_t to_post;
    std::deque<void*> in_flight;
  };
  std::array sides = {Side{*connection.receiver, messages}, Side{*connection.sender, messages}};
  Eventually([&] {
    for (auto& [end, to_post, in_flight] : sides) {
      for (; to_post != 0 && in_flight.size() < 8; --to_post)
        in_flight.push_back(end.Post(0, size));
      if (!in_flight.empty() && end.Test(in_flight.front())) in_flight.pop_front();
    }
    return std::ranges::all_of(
        sides, [](auto& side) { return side.to_post == 0 && side.in_flight.empty(); });
  });
}

TEST(Rails, EightPairByNumberAndStripeOn128ByteBoundaries) {
  Simulate([] {
    constexpr size_t kSize = 3 * kMiB + 77;
    const std::vector<int> all = {0, 1, 2, 3, 4, 5, 6, 7};
    Hosts hosts(all, all);
    const Connection connection(hosts.alice, hosts.bob, kSize);
    LetSettle();
    const WriteLog log;
    EXPECT_TRUE(connection.TryTransfer(kSize));
    EXPECT_EQ(log.Routes().size(), 8);
    for (const sim::LandedWrite& write : log.writes) {
      EXPECT_EQ(write.nic, write.target_nic);
      EXPECT_EQ((write.target - connection.receiver->bytes().data()) % 128, 0);
      EXPECT_EQ(write.has_immediate, SimModelName().starts_with("efa"));
    }
  });
}

TEST(Rails, AMessageUsesOnePerMinimumStripeSize) {
  const ScopedEnv stripe("OFI_NCCL_MIN_STRIPE_SIZE", "32K");
  Simulate(
      [] {
        Hosts hosts({0, 1, 2, 3}, {4, 5, 6, 7});
        const Connection connection(hosts.alice, hosts.bob, kMiB);
        LetSettle();
        for (const auto& [size, stripes] :
             {std::pair{63 * kKiB, 1}, {64 * kKiB, 2}, {127 * kKiB, 3}}) {
          const WriteLog log;
          EXPECT_TRUE(connection.TryTransfer(size));
          EXPECT_EQ(log.writes.size(), stripes) << size;
        }
      },
      sim::kNoFaults);
}

TEST(Rails, ShareByHowFastEachDrainsAndFollowAChange) {
  Simulate([] {
    constexpr uint64_t kUnit = 1'000'000'000;
    Hosts hosts({0, 1}, {2, 3});
    const Connection connection(hosts.alice, hosts.bob, kMiB);
    for (const size_t size : {kMiB, 128 * kKiB}) {
      for (const uint64_t first : {3U, 1U}) {
        Simulator().SetRate(0, first * kUnit);
        Simulator().SetRate(1, (4 - first) * kUnit);
        RunStream(connection, size, 128);
        const WriteLog log;
        RunStream(connection, size, 128);
        EXPECT_NEAR(log.ShareOf(0), static_cast<double>(first) / 4, 0.06) << size;
      }
    }
  });
}

TEST(Rails, AHugeMessageIsStripedIncrementally) {
  Simulate([] {
    constexpr size_t kSize = 96 * kMiB;
    Hosts hosts({0, 1}, {2, 3});
    const Connection connection(hosts.alice, hosts.bob, kSize);
    LetSettle();
    Simulator().SetRate(0, 30'000'000'000);
    Simulator().SetRate(1, 10'000'000'000);
    const WriteLog log;
    EXPECT_TRUE(connection.TryTransfer(kSize));
    EXPECT_NEAR(log.ShareOf(0), 0.75, 0.05);
    EXPECT_FALSE(log.writes.back().has_immediate);
  });
}

TEST(Rails, ThatAreCabledCrosswiseFindEachOther) {
  for (const PathState state : {PathState::kSilent, PathState::kBroken}) {
    Simulate([state] {
      Hosts hosts({0, 1}, {2, 3});
      Simulator().SetPath(0, 2, state);
      Simulator().SetPath(1, 3, state);
      EXPECT_EQ(hosts.RoutesOfOneMessage(), (Routes{{0, 3}, {1, 2}}));
    });
  }
}

TEST(Rails, OneWhosePartnerIsDeadSharesAnothers) {
  Simulate([] {
    Hosts hosts({0, 1}, {2, 3});
    for (const int nic : {0, 1}) Simulator().SetPath(nic, 2, PathState::kSilent);
    EXPECT_EQ(hosts.RoutesOfOneMessage(), (Routes{{0, 3}, {1, 3}}));
    EXPECT_THAT(TakeWarnings(), OneWarningWith("only 1 of 2 rails"));
  });
}

TEST(Rails, OneThatReachesNothingIsLeftOutAndNamed) {
  Simulate([] {
    Hosts hosts({0, 1, 2}, {3, 4, 5});
    const std::string dead = TestRank().Properties().name;
    for (const int nic : {3, 4, 5}) Simulator().SetPath(0, nic, PathState::kSilent);
    EXPECT_EQ(hosts.RoutesOfOneMessage(), (Routes{{1, 4}, {2, 5}}));
    EXPECT_THAT(TakeWarnings(), OneWarningWith("only 2 of 3 rails", dead.c_str()));
  });
}

TEST(Rails, AConnectFailsWhenEveryPathDoes) {
  const ScopedEnv timeout("WEFT_PEER_TIMEOUT", "2s");
  Simulate([] {
    Hosts hosts({0, 1}, {2, 3});
    for (const int path : {0, 1, 2, 3})
      Simulator().SetPath(path / 2, 2 + path % 2, PathState::kBroken);
    void* comm = nullptr;
    EXPECT_EQ(hosts.alice.TryConnect(hosts.bob.Listen().handle, &comm), Result::kRemoteError);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("the peer is lost"));
  });
}

// Atomics on cxi go only to the peer's first rail, so another rail is no substitute.
TEST(Rails, OfDifferentCountsStillSeekTheirOwnPartnersOnceAnotherHasAnswered) {
  for (const bool heals : {true, false}) {
    Simulate([heals] {
      // Each pair of counts is reported once in a process.
      const std::vector<int> bobs = heals ? std::vector{2, 3} : std::vector{2, 3, 4};
      Hosts hosts({0}, bobs);
      Simulator().SetPath(0, 2, PathState::kBroken);
      const Connection first(hosts.alice, hosts.bob, kKiB);
      std::this_thread::sleep_for(std::chrono::seconds(1));
      if (heals) Simulator().SetPath(0, 2, PathState::kOpen);
      EXPECT_EQ(hosts.RoutesOfOneMessage(), (Routes{{0, heals ? 2 : 3}}));
      EXPECT_THAT(TakeWarnings(),
                  testing::UnorderedElementsAre(
                      testing::HasSubstr(absl::StrCat("has 1 and we have ", bobs.size())),
                      testing::HasSubstr(absl::StrCat("has ", bobs.size(), " and we have 1"))));
    });
  }
}

TEST(Rails, OfDifferentCountsWorkOnWhatIsCommonAndSaySoOnce) {
  Simulate([] {
    Hosts hosts({0, 1, 2, 3, 4}, {5, 6});
    EXPECT_EQ(hosts.RoutesOfOneMessage(), (Routes{{0, 5}, {1, 6}}));
    TestRank carol;
    carol.UseDevices({6, 7});
    const Connection back(carol, hosts.alice, kMiB);
    LetSettle();
    const WriteLog log;
    EXPECT_TRUE(back.TryTransfer(kMiB));
    EXPECT_EQ(log.Routes(), (Routes{{6, 0}, {7, 1}}));
    EXPECT_THAT(TakeWarnings(),
                testing::UnorderedElementsAre(testing::HasSubstr("has 5 and we have 2"),
                                              testing::HasSubstr("has 2 and we have 5")));
  });
}

}  // namespace
}  // namespace weft::test
