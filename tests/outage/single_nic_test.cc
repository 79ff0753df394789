// Devices of one NIC: with nothing to fall back on, and with a standby.

#include "tests/outage/outage.h"

namespace weft::test {
namespace {

constexpr Duration kOutage = seconds(4);

Variables Protocol(const char* name) {
  return {{"WEFT_PROTOCOL", name}, {"WEFT_PEER_TIMEOUT", "10"}};
}

using OnlyNic = InNamespacesWith<Fault>;

void Interrupt(Network& network, Fault fault) {
  network.Break({1, 0}, fault);
  if (fault != Fault::kReset) sleep_for(kOutage);
  network.Repair({1, 0}, fault);
}

TEST_P(OnlyNic, RdmaRidesItOut) {
  Network network(2, 1);
  network.Shape(0, kModestRate);
  Job job(network, Protocol("rdma"));
  job.Exchange(0, 1, kSaturating);
  Interrupt(network, GetParam());
  job.AwaitTraffic();
  for (const size_t rank : {0U, 1U}) EXPECT_THAT(job.Warnings(rank, "is lost"), IsEmpty());
  job.Finish();
}

// The ranks check that what does arrive is the right message, and whole.
TEST_P(OnlyNic, SendrecvCarriesOnOrFailsAtBothEnds) {
  Network network(2, 1);
  network.Shape(0, kModestRate);
  Job job(network, Protocol("sendrecv"));
  job.Exchange(0, 1, kSaturating);
  Interrupt(network, GetParam());
  for (const Flow& flow : job.flows()) {
    const uint64_t goal = flow.sender.posted + 9;
    job.Await("messages or errors", [&] {
      return flow.receiver.done >= goal || (flow.sender.failed() && flow.receiver.failed());
    });
    for (const Result result : {flow.sender.result.load(), flow.receiver.result.load()}) {
      EXPECT_THAT(result, testing::AnyOf(Result::kSuccess, Result::kRemoteError));
    }
  }
  for (const size_t rank : {0U, 1U}) EXPECT_LT(Seconds(job.AbortAndExit(rank)), kMaxAbortSeconds);
}

INSTANTIATE_TEST_SUITE_P(Faults, OnlyNic,
                         testing::Values(Fault::kReset, Fault::kBlackhole, Fault::kLinkDown),
                         [](const auto& test) { return std::string(NameOf(test.param)); });

using Standby = InNamespaces;

TEST_F(Standby, CarriesTheTrafficOnlyWhileTheOwnNicIsDown) {
  Network network(2, 2);
  Job job(network, {{"WEFT_PROTOCOL", "rdma"}});
  job.Exchange(0, 1);
  EXPECT_LT(network.BytesSent({0, 1}), 64 * kKiB);

  network.Break({1, 0}, Fault::kBlackhole);
  job.AwaitWarning(0, RailDownText(job, 0, 1));
  AwaitPayload(job, network, {0, 1});
  network.Repair({1, 0}, Fault::kBlackhole);
  EXPECT_LT(AwaitRailUp(job, 0), kMaxRecoverySeconds);
  job.AwaitTraffic();

  const uint64_t borrowed = network.BytesSent({0, 1});
  AwaitPayload(job, network, {0, 0});
  EXPECT_LT(network.BytesSent({0, 1}) - borrowed, 64 * kKiB);
  EXPECT_LT(Seconds(job.TakeLongestPause()), kMaxFailoverSeconds + kSlack);
  ExpectOneOutage(job, 0);
  job.Finish();
}

TEST_F(Standby, LetsNewPeersConnectWhileTheOwnNicIsDown) {
  Network network(2, 2);
  Job job(network, {{"WEFT_PROTOCOL", "rdma"}});
  network.Break({1, 0}, Fault::kBlackhole);
  const Flow& flow = job.Open(0, 1);
  const Duration wait = job.Await("a first message", [&] { return flow.receiver.done != 0; });
  EXPECT_LT(Seconds(wait), kMaxFailoverSeconds + kSlack);
  job.Finish();
}

TEST_F(Standby, IsNotUsedWhenTurnedOff) {
  Network network(2, 2);
  Job job(network, {{"WEFT_PROTOCOL", "rdma"}, {"WEFT_STANDBY", "0"}, {"WEFT_PEER_TIMEOUT", "3"}});
  const Flow& flow = job.Open(0, 1);
  job.AwaitTraffic();
  network.Break({1, 0}, Fault::kBlackhole);
  job.Await("an error", [&] { return flow.sender.failed(); });
  EXPECT_EQ(flow.sender.result, Result::kRemoteError);
  EXPECT_LT(network.BytesSent({0, 1}), kKiB);
}

}  // namespace
}  // namespace weft::test
