// Which protocol a provider gets, and how NICs become devices.

#include "tests/rdma/simulated.h"

namespace weft::test {
namespace {

int CountDevices(TestRank& rank) {
  int count = 0;
  Must(rank.plugin().Devices(&count));
  return count;
}

TEST(Devices, TheDefaultProtocolIsRdmaWhereWritesAreNativeAndCarryImmediates) {
  const bool sendrecv = SimModelName() == "cxi" || SimModelName() == "efa-emulated";
  EXPECT_EQ(TestRank().Properties().maxRecvs, sendrecv ? 1 : 8);
}

TEST(Devices, AFusedOneComesLastAndHasItsMembersSpeed) {
  Simulate([] {
    TestRank rank;
    ASSERT_EQ(CountDevices(rank), 8);
    const auto single = rank.Properties();
    rank.UseDevices({0, 5, 2});
    const auto fused = rank.Properties();
    EXPECT_EQ(rank.device(), 8);
    EXPECT_EQ(CountDevices(rank), 9);
    EXPECT_EQ(fused.speed, 3 * single.speed);
    EXPECT_NE(fused.guid, single.guid);
    EXPECT_THAT(std::span(fused.vProps.devs).first(static_cast<size_t>(fused.vProps.ndevs)),
                testing::ElementsAre(0, 5, 2));

    rank.UseDevices({0, 5, 5, 2});
    EXPECT_EQ(rank.device(), 8);
    rank.UseDevices({3, 3});
    EXPECT_EQ(rank.device(), 9);
    EXPECT_EQ(rank.Properties().vProps.ndevs, 1);
  });
}

TEST(Devices, WhatCannotBeFusedIsRefusedWithTheReason) {
  const ScopedEnv rails("WEFT_RAILS", "3");
  Simulate([] {
    TestRank rank;
    ASSERT_EQ(CountDevices(rank), 3);
    rank.UseDevices({0, 1, 2});
    int device = -1;
    for (const std::vector<int>& members : {std::vector{0, 3}, {-1, 0}, {}}) {
      EXPECT_EQ(rank.plugin().Fuse(members, &device), Result::kInvalidArgument);
      EXPECT_THAT(TakeWarnings(), OneWarningWith("can be fused"));
    }
    EXPECT_EQ(CountDevices(rank), 4);
  });
}

TEST(Devices, ThePluginGroupsNicsWhenToldTo) {
  const ScopedEnv rails("WEFT_RAILS", "4");
  Simulate([] {
    TestRank alice;
    TestRank bob;
    ASSERT_EQ(CountDevices(alice), 2);
    bob.UseDevices({1});
    EXPECT_EQ(bob.Properties().vProps.ndevs, 1);
    const Connection connection(alice, bob, kMiB);
    LetSettle();
    const WriteLog log;
    EXPECT_TRUE(connection.TryTransfer(kMiB));
    EXPECT_EQ(log.Routes(), (std::set<std::pair<int, int>>{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  });
}

// NCCL may keep the plugin loaded between communicators, or load it anew.
TEST(Devices, VirtualDevicesOutliveTheLastFinalizeUntilTheDevicesAreCountedAgain) {
  Simulate([] {
    TestRank().UseDevices({1, 2});
    {
      TestRank kept_loaded;
      kept_loaded.UseDevices({8});
      EXPECT_EQ(kept_loaded.Properties().vProps.ndevs, 2);
    }
    TestRank loaded_anew;
    EXPECT_EQ(CountDevices(loaded_anew), 8);
  });
}

// NCCL 2.24 and 2.25 init and count again for a later communicator, but fuse only once.
TEST(Devices, BeforeContextsVirtualDevicesLastAsLongAsTheProcess) {
  RunInChild([] {
    const ScopedEnv protocol("WEFT_PROTOCOL", "rdma");
    TestRank(9).UseDevices({1, 2});
    TestRank later(9);
    EXPECT_EQ(CountDevices(later), 9);
    later.UseDevices({8});
    EXPECT_EQ(later.Properties().vProps.ndevs, 2);
  });
}

TEST(Devices, SendrecvDeclinesToFuseAndSaysThatItIgnoresRails) {
  if (SimModelName() == "efa-direct") GTEST_SKIP() << "it cannot carry sendrecv";
  const ScopedEnv protocol("WEFT_PROTOCOL", "sendrecv");
  const ScopedEnv rails("WEFT_RAILS", "2");
  TakeWarnings();
  TestRank rank;
  EXPECT_THAT(TakeWarnings(), OneWarningWith("WEFT_RAILS=2 has no effect"));
  int device = -1;
  EXPECT_EQ(rank.plugin().Fuse(std::array{0, 1}, &device), Result::kInvalidUsage);
  EXPECT_EQ(CountDevices(rank), 8);
  EXPECT_THAT(TakeWarnings(), testing::IsEmpty());
}

}  // namespace
}  // namespace weft::test
