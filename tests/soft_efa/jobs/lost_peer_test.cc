// Rank 1 is killed, stopped or cut off, or aborts, with transfers under way in both directions.

#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

constexpr int kPeerTimeout = 3;

class LostPeer : public OnEfa {
 protected:
  explicit LostPeer(int timeout = kPeerTimeout)
      : job(2, stack().ToVariables(1, {{"WEFT_PEER_TIMEOUT", absl::StrCat(timeout)}})) {
    job.Exchange(0, 1, kSaturating);
  }

  // Expects rank 0's send and receive to fail within `limit` seconds, and its abort to be prompt.
  void ExpectErrorsWithin(double limit) {
    const Flow::Side& sender = job.flows()[0].sender;
    const Flow::Side& receiver = job.flows()[1].receiver;
    const Duration wait = job.Await("errors", [&] { return sender.failed() && receiver.failed(); });
    EXPECT_LT(Seconds(wait), limit);
    EXPECT_EQ(sender.result, Result::kRemoteError);
    EXPECT_EQ(receiver.result, Result::kRemoteError);
    EXPECT_LT(Seconds(job.AbortAndExit(0)), kMaxAbortSeconds);
  }

  void ExpectLoss() {
    ExpectErrorsWithin(kPeerTimeout + kSlack);
    const std::string peer = absl::StrCat("(process ", job.ProcessOf(1), ")");
    for (const char* call : {": send to", ": receive from"}) {
      EXPECT_THAT(job.Warnings(0, call), OneWarningWith(peer, "rdmap0")) << call;
    }
  }

  EfaJob job;
};

TEST_P(LostPeer, ThatIsKilledIsNamedInTime) {
  job.Kill(1);
  ExpectLoss();
}

// A stopped process's NIC still acknowledges packets.
TEST_P(LostPeer, ThatIsStoppedIsNamedInTime) {
  job.Freeze(1);
  ExpectLoss();
}

TEST_P(LostPeer, ThatIsCutOffIsNamedInTime) {
  job.NicOf({1, 0}).Silence();
  ExpectLoss();
}

// The peer timeout is long, so no request has failed before the abort.
class Abort : public LostPeer {
 protected:
  Abort() : LostPeer(60) {}
};

TEST_P(Abort, IsPromptAndALivePeerIsTold) {
  EXPECT_LT(Seconds(job.AbortAndExit(1)), kMaxAbortSeconds);
  ExpectErrorsWithin(kMaxAbortSeconds);
}

TEST_P(Abort, IsNotBlockedByAKilledPeer) {
  job.Kill(1);
  job.AwaitStuckReceive(job.flows()[1]);
  EXPECT_LT(Seconds(job.AbortAndExit(0)), kMaxAbortSeconds);
}

TEST_P(Abort, IsNotBlockedByAStoppedPeer) {
  job.Freeze(1);
  job.AwaitStuckReceive(job.flows()[1]);
  EXPECT_LT(Seconds(job.AbortAndExit(0)), kMaxAbortSeconds);
}

INSTANTIATE_TEST_SUITE_P(Efa, LostPeer, testing::ValuesIn(Stacks(Releases::kOldestAndNewest)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Efa, Abort, testing::ValuesIn(Stacks(Releases::kOldestAndNewest)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
