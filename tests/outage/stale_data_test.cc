// A rail goes silent in mid-message. The rest of that message waits in the sender's kernel, which
// delivers it once the rail is repaired, long after the receive has completed.

#include "tests/outage/outage.h"

namespace weft::test {
namespace {

enum class Buffers { kIdle, kPostedAgain, kBusy };

std::string BuffersName(const testing::TestParamInfo<Buffers>& info) {
  constexpr std::array kNames = {"Idle", "PostedAgain", "Busy"};
  return kNames[static_cast<size_t>(info.param)];
}

using StaleData = InNamespacesWith<Buffers>;

// Enough for every slot to have been used.
constexpr uint64_t kRound = 8;

TEST_P(StaleData, NeverLandsAfterTheRepair) {
  Network network(2, 2);
  Job job(network, {{"WEFT_PROTOCOL", "rdma"}, {"WEFT_RAILS", "2"}});
  Flow& flow = job.Open(
      0, 1, {.large = kMiB, .large_every = 1, .spacing = milliseconds(100), .messages = kRound});
  job.AwaitTraffic();
  ASSERT_GT(network.BytesSent({0, 1}), 256 * kKiB);

  // A stripe is never smaller than this.
  network.DropInboundAfter({1, 1}, 100 * kKiB);
  const Instant broken = Clock::now();
  flow.Limit(2 * kRound);
  job.AwaitWarning(0, RailDownText(job, 1, 1));
  job.AwaitTraffic();
  if (GetParam() == Buffers::kPostedAgain) flow.receiver.limit = TrafficPattern::kUnlimited;
  if (GetParam() == Buffers::kBusy) flow.Limit(TrafficPattern::kUnlimited);

  network.Repair({1, 1}, Fault::kInboundBlackhole);
  // TCP's backoff doubles, so the kernel retransmits within another outage length.
  const Instant retried = Clock::now() + (Clock::now() - broken) + seconds(1);
  // A rail that is down is probed only while requests are outstanding.
  if (GetParam() != Buffers::kIdle) {
    EXPECT_LT(AwaitRailUp(job, 1), kMaxRecoverySeconds);
  }
  std::this_thread::sleep_until(retried);
  if (GetParam() != Buffers::kBusy) {
    EXPECT_EQ(flow.receiver.done, 2 * kRound);
  }

  // The receiver checks each buffer before it posts it again, and each message when it arrives.
  flow.Limit(TrafficPattern::kUnlimited);
  EXPECT_LT(AwaitRailUp(job, 1), kMaxRecoverySeconds);
  AwaitPayload(job, network, {0, 1});
  ExpectOneOutage(job, 1);
  job.Finish();
}

INSTANTIATE_TEST_SUITE_P(EveryRelease, StaleData,
                         testing::Values(Buffers::kIdle, Buffers::kPostedAgain, Buffers::kBusy),
                         BuffersName);

}  // namespace
}  // namespace weft::test
