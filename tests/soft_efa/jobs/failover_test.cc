// A NIC goes silent under traffic, and comes back.

#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

class Failover : public OnEfa {
 protected:
  // Silences and restores rank 1's NIC on `rail`. The ranks check every message, and that no stray
  // write lands between messages.
  static void SurviveAnOutage(EfaJob& job, size_t rail) {
    job.AwaitPayload({0, rail});
    job.NicOf({1, rail}).Silence();
    for (const size_t rank : {0U, 1U}) job.AwaitRail({rank, rail}, 1 - rank, "is down");
    job.AwaitPayload({1, 1 - rail});

    job.NicOf({1, rail}).Restore();
    const Instant restored = Clock::now();
    for (const size_t rank : {0U, 1U}) {
      const Instant back = job.AwaitRail({rank, rail}, 1 - rank, "is back in use");
      EXPECT_LT(Seconds(back - restored), kMaxRecoverySeconds);
      job.AwaitPayload({rank, rail});
    }
    EXPECT_LT(Seconds(job.TakeLongestPause()), kMaxFailoverSeconds + kSlack);
    job.Finish();
  }
};

// The control packets are on the first rail.
TEST_P(Failover, TrafficLeavesTheFirstRailAndReturns) {
  EfaJob job(2, stack().ToVariables(2));
  job.Exchange(0, 1, kSaturating);
  SurviveAnOutage(job, 0);
}

TEST_P(Failover, TrafficLeavesTheSecondRailAndReturns) {
  EfaJob job(2, stack().ToVariables(2));
  job.Exchange(0, 1, kSaturating);
  SurviveAnOutage(job, 1);
}

TEST_P(Failover, AStandbyCarriesTheTrafficWhileThePrimaryNicIsDown) {
  EfaJob job(2, stack().ToVariables(1, {{"WEFT_STANDBY", "1"}}));
  job.Exchange(0, 1, kSaturating);
  EXPECT_LT(job.NicOf({1, 1}).state().bytes_moved, 64 * kKiB);
  SurviveAnOutage(job, 0);
}

TEST_P(Failover, NewPeersConnectWhileARailIsDown) {
  EfaJob job(2, stack().ToVariables(2));
  job.NicOf({1, 0}).Silence();
  job.Exchange(0, 1);
  job.AwaitWarning(0, "using only 1 of 2 rails");
  job.NicOf({1, 0}).Restore();
  job.AwaitPayload({0, 0});
  job.Finish();
}

INSTANTIATE_TEST_SUITE_P(Efa, Failover, testing::ValuesIn(RdmaStacks(Releases::kOldestAndNewest)),
                         testing::PrintToStringParamName());

// The device keeps the operations pending, because its timeout is longer than the outage.
using ShortOutage = OnEfa;

TEST_P(ShortOutage, OfTheOnlyNicIsSurvived) {
  EfaJob job(2, stack().ToVariables(1));
  job.Exchange(0, 1, kSaturating);
  job.NicOf({1, 0}).Silence();
  sleep_for(seconds(3));
  job.NicOf({1, 0}).Restore();
  job.AwaitTraffic();
  job.Finish();
}

INSTANTIATE_TEST_SUITE_P(Efa, ShortOutage, testing::ValuesIn(Stacks(Releases::kOldestAndNewest)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
