// Cut wires, aborts and killed peers, between two processes on the verbs provider.

#include "tests/outage/outage.h"
#include "tests/soft_roce/wires.h"

namespace weft::test {
namespace {

// Saturates the emulated machine, so that a write is always in flight.
constexpr TrafficPattern kBusy = {.large = 256 * kKiB, .large_every = 2, .spacing = {}};

std::string RailTo(const Job& job, size_t rank, size_t rail) {
  return absl::StrCat("rail ", NicOf(rank, rail), " to ", job.NameOf(1 - rank));
}

// Waits until each rank has sent more on the rail than probes could explain.
void AwaitPayloadOn(Job& job, size_t rail) {
  const std::array before = {BytesSent(0, rail), BytesSent(1, rail)};
  job.Await("payload on the rail", [&] {
    job.AwaitTraffic();
    return std::min(BytesSent(0, rail) - before[0], BytesSent(1, rail) - before[1]) > 256 * kKiB;
  });
}

// Waits until a wire's queue pairs have used up their retries, and failed.
void WaitOutRetries() { sleep_for(seconds(8)); }

using CutRail = testing::TestWithParam<size_t>;

TEST_P(CutRail, TrafficMovesAndReturns) {
  const size_t rail = GetParam();
  Job job = JobOnWires({{"WEFT_PROTOCOL", "rdma"}, {"WEFT_RAILS", "2"}});
  job.Exchange(0, 1, {.large_every = 2});
  AwaitPayloadOn(job, rail);
  {
    const CutWire cut(rail);
    for (const size_t rank : {0U, 1U}) job.AwaitWarning(rank, RailTo(job, rank, rail) + " is down");
    AwaitPayloadOn(job, 1 - rail);
    WaitOutRetries();
  }
  for (const size_t rank : {0U, 1U}) {
    job.AwaitWarning(rank, RailTo(job, rank, rail) + " is back in use");
  }
  AwaitPayloadOn(job, rail);
  job.Finish();
}

// Either rail may be the one with the control packets.
INSTANTIATE_TEST_SUITE_P(Rails, CutRail, testing::Values(0, 1));

class InMidTransfer : public testing::TestWithParam<std::string> {
 protected:
  explicit InMidTransfer(const char* peer_timeout = "60")
      : job(JobOnWires({{"WEFT_PROTOCOL", GetParam()},
                        {"WEFT_RAILS", "1"},
                        {"WEFT_PEER_TIMEOUT", peer_timeout}})) {}

  void SetUp() override { job.Exchange(0, 1, kBusy); }

  // Rank 0 sends in the first flow, and receives in the second.
  void ExpectRankZeroToFail() {
    const Flow::Side& sender = job.flows()[0].sender;
    const Flow::Side& receiver = job.flows()[1].receiver;
    job.Await("errors", [&] { return sender.failed() && receiver.failed(); });
    EXPECT_EQ(sender.result, Result::kRemoteError);
    EXPECT_EQ(receiver.result, Result::kRemoteError);
  }

  Job job;
};

using Abort = InMidTransfer;

TEST_P(Abort, IsPromptAndThePeerIsTold) {
  EXPECT_LT(Seconds(job.AbortAndExit(1)), kMaxAbortSeconds);
  ExpectRankZeroToFail();
  EXPECT_LT(Seconds(job.AbortAndExit(0)), kMaxAbortSeconds);
}

TEST_P(Abort, IsPromptWithAllWiresCut) {
  const std::array cuts = {CutWire(0), CutWire(1)};
  for (const Flow& flow : job.flows()) job.AwaitStuckReceive(flow);
  for (const size_t rank : {0U, 1U}) EXPECT_LT(Seconds(job.AbortAndExit(rank)), kMaxAbortSeconds);
}

struct KilledPeer : InMidTransfer {
  KilledPeer() : InMidTransfer("5") {}
};

TEST_P(KilledPeer, FailsSendsAndReceivesAndIsNamed) {
  job.Kill(1);
  ExpectRankZeroToFail();
  EXPECT_LT(Seconds(job.AbortAndExit(0)), kMaxAbortSeconds);
  for (const char* call : {": send to", ": receive from"}) {
    EXPECT_THAT(job.Warnings(0, call), OneWarningWith("the peer is lost", job.NameOf(1)));
  }
}

std::string ProtocolName(const testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(Protocols, Abort, testing::Values("rdma", "sendrecv"), ProtocolName);
INSTANTIATE_TEST_SUITE_P(Protocols, KilledPeer, testing::Values("rdma", "sendrecv"), ProtocolName);

// With a shared receive queue, ofi_rxm drops the immediate data of writes.
TEST(SharedReceiveQueue, DoesNotHangRdma) {
  Job job = JobOnWires({{"WEFT_PROTOCOL", "rdma"}, {"FI_OFI_RXM_USE_SRX", "1"}});
  job.Exchange(0, 1, kBusy);
  job.Finish();
}

}  // namespace
}  // namespace weft::test
