// A peer that is killed, stopped or cut off, under both protocols.

#include "tests/outage/outage.h"

namespace weft::test {
namespace {

constexpr int kTimeout = 3;

enum class RankFault { kKilled, kStopped, kCutOff };

using ProtocolAndFault = std::tuple<std::string, RankFault>;

std::string ProtocolAndFaultName(const testing::TestParamInfo<ProtocolAndFault>& info) {
  constexpr std::array kNames = {"Killed", "Stopped", "CutOff"};
  return absl::StrCat(std::get<0>(info.param),
                      kNames[static_cast<size_t>(std::get<1>(info.param))]);
}

// Rank 0 survives rank 1.
class LostPeer : public InNamespacesWith<ProtocolAndFault> {
 protected:
  static Variables WithTimeout(int timeout) {
    return {{"WEFT_PROTOCOL", std::get<0>(GetParam())},
            {"WEFT_PEER_TIMEOUT", absl::StrCat(timeout)}};
  }

  static void InjectFault(Network& network, Job& job) {
    switch (std::get<RankFault>(GetParam())) {
      case RankFault::kKilled:
        return job.Kill(1);
      case RankFault::kStopped:
        return job.Freeze(1);
      case RankFault::kCutOff:
        return network.Break({1, 0}, Fault::kBlackhole);
    }
  }
};

TEST_P(LostPeer, FailsSendsAndReceivesInTimeAndIsNamed) {
  Network network(2, 1);
  network.Shape(0, kModestRate);
  Job job(network, WithTimeout(kTimeout));
  job.Exchange(0, 1, kSaturating);
  const Flow::Side& sender = job.flows()[0].sender;
  const Flow::Side& receiver = job.flows()[1].receiver;

  InjectFault(network, job);
  const Duration wait = job.Await("errors", [&] { return sender.failed() && receiver.failed(); });
  EXPECT_LT(Seconds(wait), kTimeout + kSlack);
  EXPECT_EQ(sender.result, Result::kRemoteError);
  EXPECT_EQ(receiver.result, Result::kRemoteError);
  EXPECT_LT(Seconds(job.AbortAndExit(0)), kMaxAbortSeconds);
  for (const char* call : {": send to", ": receive from"}) {
    EXPECT_THAT(job.Warnings(0, call),
                OneWarningWith("the peer is lost", job.NameOf(1).c_str(), "wire0"));
  }
}

// The timeout is far off, so nothing has failed yet. Waits for each comm must not add up.
TEST_P(LostPeer, DoesNotHoldUpAnAbortInMidTransfer) {
  Network network(2, 1);
  network.Shape(0, kModestRate);
  Job job(network, WithTimeout(60));
  for (int i = 0; i < 4; ++i) {
    job.Open(0, 1, kSaturating);
    job.Open(1, 0, kSaturating);
  }
  job.Await("traffic", [&] {
    return std::ranges::all_of(job.flows(), [](Flow& flow) { return flow.receiver.done != 0; });
  });
  InjectFault(network, job);
  EXPECT_LT(Seconds(job.AbortAndExit(0)), kMaxAbortSeconds);
}

INSTANTIATE_TEST_SUITE_P(EveryRelease, LostPeer,
                         testing::Combine(testing::Values("rdma", "sendrecv"),
                                          testing::Values(RankFault::kKilled, RankFault::kStopped)),
                         ProtocolAndFaultName);
INSTANTIATE_TEST_SUITE_P(Unreachable, LostPeer,
                         testing::Combine(testing::Values("rdma", "sendrecv"),
                                          testing::Values(RankFault::kCutOff)),
                         ProtocolAndFaultName);

using Liveness = InNamespacesWith<std::string>;

TEST_P(Liveness, AConnectToAStoppedListenerFailsInTime) {
  const Network network(2, 1);
  Job job(network, {{"WEFT_PROTOCOL", GetParam()}, {"WEFT_PEER_TIMEOUT", absl::StrCat(kTimeout)}});
  job.SetPhase(0, RankState::Phase::kIdle);
  const Flow& flow = job.Open(0, 1);
  job.Await("a listener", [&] { return flow.listening.load(); });
  job.Freeze(1);
  job.SetPhase(0, RankState::Phase::kRunning);

  const Duration wait = job.Await("an error", [&] { return flow.sender.failed(); });
  EXPECT_LT(Seconds(wait), kTimeout + kSlack);
  EXPECT_EQ(flow.sender.result, Result::kRemoteError);
  EXPECT_LT(Seconds(job.AbortAndExit(0)), kMaxAbortSeconds);
  EXPECT_THAT(job.Warnings(0), OneWarningWith("connect", "the peer is lost", "wire0"));
}

// The dead peer's host refuses connections, which says more than silence does.
TEST_P(Liveness, AKilledSenderIsDetectedLongBeforeTheTimeout) {
  const Network network(2, 1);
  Job job(network, {{"WEFT_PROTOCOL", GetParam()}, {"WEFT_PEER_TIMEOUT", "60"}});
  Flow& flow = job.Open(1, 0, {.messages = 9});
  job.AwaitTraffic();
  job.Kill(1);
  flow.receiver.limit = TrafficPattern::kUnlimited;
  job.Await("an error", [&] { return flow.receiver.failed(); }, seconds(15));
  EXPECT_EQ(flow.receiver.result, Result::kRemoteError);
  job.AbortAndExit(0);
  EXPECT_THAT(job.Warnings(0, "the peer is lost"),
              OneWarningWith(job.NameOf(1).c_str(), "has ended"));
}

TEST_P(Liveness, ARankThatMakesNoCallsIsReportedButNotDeclaredLost) {
  const Network network(2, 1);
  Job job(network, {{"WEFT_PROTOCOL", GetParam()},
                    {"WEFT_PEER_TIMEOUT", absl::StrCat(kTimeout)},
                    {"WEFT_STALL_WARNING", "4"}});
  job.Exchange(0, 1);
  job.SetPhase(1, RankState::Phase::kIdle);
  sleep_for(seconds(3 * kTimeout));
  EXPECT_THAT(job.Warnings(0),
              OneWarningWith("WEFT_STALL_WARNING", job.NameOf(1).c_str(), "it is alive"));
  job.SetPhase(1, RankState::Phase::kRunning);
  job.Finish();
}

INSTANTIATE_TEST_SUITE_P(Protocols, Liveness, testing::Values("rdma", "sendrecv"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace weft::test
