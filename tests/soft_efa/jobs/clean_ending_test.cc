// Nothing fails, so the device must see no mistake of any kind.

#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

using CleanEnding = OnEfa;

// Polls, because an efa endpoint closes on a background thread.
void AwaitNicReleased(const SoftNic& nic) {
  Eventually([&] {
    sleep_for(milliseconds(10));
    return nic.state().queue_pairs == 0 && nic.state().regions == 0;
  });
}

// All other suites rely on the first check: that the variables select the intended stack.
TEST_P(CleanEnding, RunsOnItsStackAndReleasesAllNicResources) {
  RunInChild([] {
    Export(stack().ToVariables(1));
    const SoftNic nic(getpid(), 0);
    {
      TestRank rank;
      EXPECT_THAT(TakeInfoLogs(),
                  testing::Contains(testing::AllOf(
                      testing::HasSubstr(absl::StrCat("libfabric ", stack().release, " ")),
                      testing::HasSubstr(absl::StrCat("provider ", stack().provider, ", protocol ",
                                                      stack().protocol)))));
      EXPECT_TRUE(Connection(rank, rank, kMiB).TryTransfer(kMiB));
      EXPECT_GE(nic.state().bytes_moved, kMiB);
      EXPECT_GT(nic.state().queue_pairs, 0);
    }
    AwaitNicReleased(nic);
    EXPECT_THAT(TakeWarnings(), IsEmpty());
  });
}

TEST_P(CleanEnding, AFinishedJobEndsWithoutAWarning) {
  EfaJob job(2, stack().ToVariables(1));
  job.Exchange(0, 1, {.spacing = {}});
  job.Finish();
  for (const size_t rank : {0U, 1U}) EXPECT_THAT(job.Warnings(rank), IsEmpty());
}

// Each peer reuses the QP numbers of the previous peer. Up to libfabric 2.5, removing such
// addresses oldest first crashes.
TEST_P(CleanEnding, ARankOutlivesPeersThatFollowEachOtherOnOneNic) {
  constexpr int kPeers = 2;
  RunInChild([] {
    Export(stack().ToVariables(1));
    ChildTest peers = ChildTest::Start([](driver::BootstrapSocket& line) {
      for (int i = 0; i < kPeers; ++i) {
        {
          TestRank rank;
          const auto sender = rank.ConnectOver(line, kKiB);
          sender->Complete(sender->Post(0, 8));
        }
        AwaitNicReleased(SoftNic(getpid(), 0));
      }
    });
    TestRank rank;
    for (int i = 0; i < kPeers; ++i) {
      const auto receiver = rank.AcceptOver(peers.socket, kKiB);
      EXPECT_EQ(receiver->Complete(receiver->Post(0, 8)), 8);
    }
    peers.Finish();
  });
}

INSTANTIATE_TEST_SUITE_P(Efa, CleanEnding, testing::ValuesIn(Stacks(Releases::kAll)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
