// A peer that is killed, stopped or cut off, under both protocols.

#include "tests/outage/outage.h"

namespace weft::test {
namespace {

constexpr int kTimeout = 3;

enum class Fate { kKilled, kStopped, kCutOff };

using ProtocolAndFate = std::tuple<std::string, Fate>;

std::string ProtocolAndFateName(const testing::TestParamInfo<ProtocolAndFate>& info) {
  constexpr std::array kNames = {"Killed", "Stopped", "CutOff"};
  return absl::StrCat(std::get<0>(info.param),
                      kNames[static_cast<size_t>(std::get<1>(info.param))]);
}

// Rank 0 survives rank 1.
class LostPeer : public InNamespacesWith<ProtocolAndFate> {
 protected:
  static Variables WithTimeout(int timeout) {
    return {{"WEFT_PROTOCOL", std::get<0>(GetParam())},
            {"WEFT_PEER_TIMEOUT", absl::StrCat(timeout)}};
  }

  static void Strike(Network& network, Job& job) {
    switch (std::get<Fate>(GetParam())) {
      case Fate::kKilled:
        return job.Kill(1);
      case Fate::kStopped:
        return job.Freeze(1);
      case Fate::kCutOff:
        return network.Break({1, 0}, Fault::kSilence);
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

  Strike(network, job);
  const Duration wait = job.Await("errors", [&] { return sender.failed() && receiver.failed(); });
  EXPECT_LT(Seconds(wait), kTimeout + kSlack);
  EXPECT_EQ(sender.result, Result::kRemoteError);
  EXPECT_EQ(receiver.result, Result::kRemoteError);
  EXPECT_LT(Seconds(job.Leave(0)), kTimeToAbort);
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
  Strike(network, job);
  EXPECT_LT(Seconds(job.Leave(0)), kTimeToAbort);
}

INSTANTIATE_TEST_SUITE_P(Central, LostPeer,
                         testing::Combine(testing::Values("rdma", "sendrecv"),
                                          testing::Values(Fate::kKilled, Fate::kStopped)),
                         ProtocolAndFateName);
INSTANTIATE_TEST_SUITE_P(Unreachable, LostPeer,
                         testing::Combine(testing::Values("rdma", "sendrecv"),
                                          testing::Values(Fate::kCutOff)),
                         ProtocolAndFateName);

using Liveness = InNamespacesWith<std::string>;

TEST_P(Liveness, AConnectToAStoppedListenerFailsInTime) {
  const Network network(2, 1);
  Job job(network, {{"WEFT_PROTOCOL", GetParam()}, {"WEFT_PEER_TIMEOUT", absl::StrCat(kTimeout)}});
  job.Order(0, Desk::State::kResting);
  const Flow& flow = job.Open(0, 1);
  job.Await("a listener", [&] { return flow.listening.load(); });
  job.Freeze(1);
  job.Order(0, Desk::State::kWorking);

  const Duration wait = job.Await("an error", [&] { return flow.sender.failed(); });
  EXPECT_LT(Seconds(wait), kTimeout + kSlack);
  EXPECT_EQ(flow.sender.result, Result::kRemoteError);
  EXPECT_LT(Seconds(job.Leave(0)), kTimeToAbort);
  EXPECT_THAT(job.Warnings(0), OneWarningWith("connect", "the peer is lost", "wire0"));
}

// The dead peer's host refuses connections, which is conclusive where silence is not.
TEST_P(Liveness, AKilledSenderIsMissedLongBeforeTheTimeout) {
  const Network network(2, 1);
  Job job(network, {{"WEFT_PROTOCOL", GetParam()}, {"WEFT_PEER_TIMEOUT", "60"}});
  Flow& flow = job.Open(1, 0, {.messages = 9});
  job.AwaitTraffic();
  job.Kill(1);
  flow.receiver.limit = Traffic::kEndless;
  job.Await("an error", [&] { return flow.receiver.failed(); }, seconds(15));
  EXPECT_EQ(flow.receiver.result, Result::kRemoteError);
  job.Leave(0);
  EXPECT_THAT(job.Warnings(0, "the peer is lost"),
              OneWarningWith(job.NameOf(1).c_str(), "has ended"));
}

TEST_P(Liveness, ARankThatMakesNoCallsIsReportedButNotGivenUp) {
  const Network network(2, 1);
  Job job(network, {{"WEFT_PROTOCOL", GetParam()},
                    {"WEFT_PEER_TIMEOUT", absl::StrCat(kTimeout)},
                    {"WEFT_STALL_WARNING", "4"}});
  job.Exchange(0, 1);
  job.Order(1, Desk::State::kResting);
  sleep_for(seconds(3 * kTimeout));
  EXPECT_THAT(job.Warnings(0),
              OneWarningWith("WEFT_STALL_WARNING", job.NameOf(1).c_str(), "it is alive"));
  job.Order(1, Desk::State::kWorking);
  job.Finish();
}

INSTANTIATE_TEST_SUITE_P(Protocols, Liveness, testing::Values("rdma", "sendrecv"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace weft::test
