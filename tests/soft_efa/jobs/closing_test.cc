// Endpoints close: after a clean job, after a sender's death, and on a NIC that is silent. Each
// release of libfabric closes in its own way, so these run on all.

#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

using Closing = OnEfa;

// The other cases rely on the first half.
TEST_P(Closing, RunsOnItsStackAndLeavesNothingOnTheNic) {
  InChild([] {
    Export(stack().Choose(1));
    const SoftNic nic(getpid(), 0);
    {
      TestRank rank;
      EXPECT_THAT(TakeRemarks(),
                  testing::Contains(testing::AllOf(
                      testing::HasSubstr(absl::StrCat("libfabric ", stack().release, " ")),
                      testing::HasSubstr(absl::StrCat("provider ", stack().provider, ", protocol ",
                                                      stack().protocol)))));
      EXPECT_TRUE(Connection(rank, rank, kMiB).Carries(kMiB));
      EXPECT_GE(nic.state().bytes_moved, kMiB);
      EXPECT_GT(nic.state().queue_pairs, 0);
    }
    Eventually([&] {
      sleep_for(milliseconds(10));
      return nic.state().queue_pairs == 0 && nic.state().regions == 0;
    });
    EXPECT_THAT(TakeWarnings(), IsEmpty());
  });
}

TEST_P(Closing, AFinishedJobEndsWithoutAWarning) {
  EfaJob job(2, stack().Choose(1));
  job.Exchange(0, 1, {.spacing = {}});
  job.Finish();
  for (const size_t rank : {0U, 1U}) EXPECT_THAT(job.Warnings(rank), IsEmpty());
}

// In 1.22 and 2.0, closing an endpoint crashes on a receive that is half done.
TEST_P(Closing, AReceiverOutlivesASenderThatIsKilledInAStream) {
  EfaJob job(2, stack().Choose(1, {{"WEFT_PEER_TIMEOUT", "3"}}));
  const Flow& flow = job.Open(0, 1, kStream);
  job.AwaitTraffic();
  job.Kill(0);
  job.Await("an error", [&] { return flow.receiver.failed(); });
  EXPECT_EQ(flow.receiver.result, Result::kRemoteError);
  EXPECT_LT(Seconds(job.Leave(1)), kTimeToAbort);
}

// Up to 2.4, closing an endpoint waits for whatever the NIC still holds.
TEST_P(Closing, AnAbortOnASilentNicIsPrompt) {
  EfaJob job(2, stack().Choose(1, {{"WEFT_PEER_TIMEOUT", "60"}}));
  job.Exchange(0, 1, kStream);
  job.NicOf({1, 0}).Silence();
  job.Await("operations that are stuck",
            [&] { return job.NicOf({0, 0}).state().pending_operations != 0; });
  EXPECT_LT(Seconds(job.Leave(0)), kTimeToAbort);
}

INSTANTIATE_TEST_SUITE_P(Efa, Closing, testing::ValuesIn(Stacks(Releases::kAll)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
