// A sender exits while sends that it has reported as done are still in transit.

#include "tests/outage/outage.h"

namespace weft::test {
namespace {

// The value of WEFT_PROTOCOL.
using Delivery = InNamespacesWith<std::string>;

// As many small messages as the receiver posts receives for in advance.
constexpr uint64_t kMessagesAhead = 4;

// Opens a connection whose receiver has posted receives, and whose sender has yet to send.
Flow& OpenUnsent(Job& job, uint64_t messages) {
  Flow& flow = job.Open(0, 1, {.large_every = 0, .spacing = {}, .messages = 1});
  job.Await("a first message", [&] { return flow.drained(); });
  flow.receiver.limit = 1 + messages;
  job.Await("the receives", [&] { return flow.receiver.posted == 1 + kMessagesAhead; });
  // Lets the sender learn of the receives.
  sleep_for(seconds(1));
  return flow;
}

void SendAllAndExit(Job& job, Flow& flow) {
  flow.sender.limit = flow.receiver.limit.load();
  job.Await("the sends", [&] { return flow.sender.done == flow.sender.limit; });
  job.SetPhase(0, RankState::Phase::kExiting);
}

// Returns the sender's teardown time in seconds.
double ExpectAllToArrive(Job& job, const Flow& flow) {
  job.Await("the messages", [&] { return flow.drained() || flow.receiver.failed(); });
  EXPECT_TRUE(flow.drained());
  const Duration teardown_time = job.AbortAndExit(0);
  job.AbortAndExit(1);
  EXPECT_THAT(job.Warnings(0), IsEmpty());
  return Seconds(teardown_time);
}

TEST_P(Delivery, OutlastsALongPauseOfTheReceiver) {
  constexpr Duration kPause = seconds(25);
  const Network network(2, 1);
  Job job(network, {{"WEFT_PROTOCOL", GetParam()}});
  Flow& flow = OpenUnsent(job, kMessagesAhead);
  job.Freeze(1);
  SendAllAndExit(job, flow);
  sleep_for(kPause);
  job.Thaw(1);
  EXPECT_GT(ExpectAllToArrive(job, flow), Seconds(kPause) - 1);
}

// The messages take longer over the shaped link than an abort would wait.
TEST_P(Delivery, OutlastsASlowLink) {
  Network network(2, 1);
  Job job(network, {{"WEFT_PROTOCOL", GetParam()}, {"FI_TCP_MAX_SAVED", "64"}});
  Flow& flow = OpenUnsent(job, 60);
  // A short queue would drop packets, and TCP would then pause for up to 10 s.
  network.Shape(0, "200kbit", "15s");
  const Instant start = Clock::now();
  SendAllAndExit(job, flow);
  ExpectAllToArrive(job, flow);
  // How much of this time is teardown depends on how early the sends complete.
  EXPECT_GT(Seconds(Clock::now() - start), 3);
}

TEST_P(Delivery, SaysWhatALostPeerMayLack) {
  const Network network(2, 1);
  Job job(network, {{"WEFT_PROTOCOL", GetParam()}, {"WEFT_PEER_TIMEOUT", "6s"}});
  Flow& flow = OpenUnsent(job, kMessagesAhead);
  job.Freeze(1);
  SendAllAndExit(job, flow);
  job.AbortAndExit(0);
  EXPECT_THAT(job.Warnings(0),
              OneWarningWith("the last 4 sends to ", job.NameOf(1), "may not have been delivered"));
  job.Kill(1);
}

INSTANTIATE_TEST_SUITE_P(Protocols, Delivery, testing::Values("rdma", "sendrecv"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace weft::test
