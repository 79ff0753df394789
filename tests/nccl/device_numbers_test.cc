// What Weft tells NCCL about its devices, call by call, on the simulated provider.

#include "tests/sim/control.h"
#include "tests/support/process.h"
#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> DeviceNames(TestRank& rank) {
  int count = 0;
  Must(rank.plugin().Devices(&count));
  std::vector<std::string> names;
  for (int device = 0; device < count; ++device) {
    rank.UseDevices({device});
    names.emplace_back(rank.Properties().name);
  }
  return names;
}

void SetNicLost(int nic, bool lost) {
  sim::Simulator().SetInjectedErrors(nic, {.endpoints = lost});
}

uint64_t GuidOf(TestRank& rank, int device) {
  rank.UseDevices({device});
  return rank.Properties().guid;
}

TEST(DeviceNumbers, ALostNicsDeviceSharesTheNextUntilItIsBack) {
  RunInChild([] {
    std::vector<std::string> names;
    {
      TestRank before;
      names = DeviceNames(before);
    }
    SetNicLost(1, true);
    {
      TestRank alice;
      TestRank bob;
      EXPECT_THAT(TakeWarnings(), testing::Contains(HasSubstr("device 1 has lost " + names[1])));
      EXPECT_EQ(DeviceNames(alice), names);
      EXPECT_EQ(GuidOf(alice, 2), GuidOf(alice, 1));
      EXPECT_TRUE(Connection(alice, bob, kMiB).TryTransfer(kMiB));
      // NCCL fuses the two devices, because they report the same PCI path.
      alice.UseDevices({1, 2});
      EXPECT_EQ(alice.Properties().speed, bob.Properties().speed);
      EXPECT_TRUE(Connection(alice, bob, kMiB).TryTransfer(kMiB));
    }
    SetNicLost(1, false);
    TestRank after;
    EXPECT_EQ(DeviceNames(after), names);
    EXPECT_NE(GuidOf(after, 2), GuidOf(after, 1));
  });
}

TEST(DeviceNumbers, ANewNicComesLast) {
  RunInChild([] {
    SetNicLost(0, true);
    {
      TestRank before;
      EXPECT_THAT(DeviceNames(before), ElementsAre("rdmap1", "rdmap2"));
    }
    SetNicLost(0, false);
    TestRank after;
    EXPECT_THAT(DeviceNames(after), ElementsAre("rdmap1", "rdmap2", "rdmap0"));
  });
}

TEST(DeviceNumbers, ANewNicDoesNotTakeTheNumberOfAFusedDevice) {
  RunInChild([] {
    SetNicLost(0, true);
    TestRank().UseDevices({0, 1});
    SetNicLost(0, false);
    TestRank kept_loaded;
    kept_loaded.UseDevices({2});
    EXPECT_EQ(kept_loaded.Properties().vProps.ndevs, 2);
  });
}

TEST(Fusion, OfOneMemberAddsADeviceOnceOthersAreFused) {
  RunInChild([] {
    TestRank rank(10);
    int device = -1;
    Must(rank.plugin().Fuse(std::array{0}, &device));
    EXPECT_THAT(DeviceNames(rank), ElementsAre("rdmap0", "rdmap1", "rdmap2"));
    Must(rank.plugin().Fuse(std::array{1, 2}, &device));
    EXPECT_THAT(DeviceNames(rank), ElementsAre("rdmap0", "rdmap1", "rdmap2", "rdmap1", "rdmap0"));
  });
}

TEST(Fusion, ThatIsRefusedKeepsDeviceZeroUnderV10) {
  RunInChild([] {
    TestRank rank(10);
    int device = -1;
    EXPECT_EQ(rank.plugin().Fuse(std::array{0, 7}, &device), Result::kInvalidArgument);
    Must(rank.plugin().Fuse(std::array{1, 2}, &device));
    EXPECT_EQ(DeviceNames(rank).back(), "rdmap0");
  });
}

TEST(Fusion, ThatIsUnwantedKeepsEachMemberUnderV9) {
  RunInChild([] {
    const ScopedEnv protocol("WEFT_PROTOCOL", "sendrecv");
    TestRank rank(9);
    int device = -1;
    Must(rank.plugin().Fuse(std::array{1, 2}, &device));
    EXPECT_EQ(device, 1);
    EXPECT_THAT(DeviceNames(rank), ElementsAre("rdmap0", "rdmap1", "rdmap2"));
    EXPECT_EQ(rank.plugin().Fuse(std::array{0, 7}, &device), Result::kInvalidArgument);
  });
}

}  // namespace
}  // namespace weft::test
