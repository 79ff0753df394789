// Endpoints close after a sender's death, and on a silent NIC. Each release of libfabric closes
// differently, so these cases run on every release.

#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

using Closing = OnEfa;

// In 1.22 and 2.0, closing an endpoint crashes on a receive that is half done.
TEST_P(Closing, AReceiverOutlivesASenderThatIsKilledInAStream) {
  EfaJob job(2, stack().ToVariables(1, {{"WEFT_PEER_TIMEOUT", "3"}}));
  const Flow& flow = job.Open(0, 1, kStream);
  job.AwaitTraffic();
  job.Kill(0);
  job.Await("an error", [&] { return flow.receiver.failed(); });
  EXPECT_EQ(flow.receiver.result, Result::kRemoteError);
  EXPECT_LT(Seconds(job.AbortAndExit(1)), kMaxAbortSeconds);
}

// Up to 2.4, closing an endpoint waits for all operations that are outstanding on the NIC.
TEST_P(Closing, AnAbortOnASilentNicIsPrompt) {
  EfaJob job(2, stack().ToVariables(1, {{"WEFT_PEER_TIMEOUT", "60"}}));
  job.Exchange(0, 1, kStream);
  job.NicOf({1, 0}).Silence();
  job.Await("operations that are stuck",
            [&] { return job.NicOf({0, 0}).state().pending_operations != 0; });
  job.AwaitStuckReceive(job.flows()[1]);
  EXPECT_LT(Seconds(job.AbortAndExit(0)), kMaxAbortSeconds);
}

INSTANTIATE_TEST_SUITE_P(Efa, Closing, testing::ValuesIn(Stacks(Releases::kAll)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
