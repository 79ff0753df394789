// A rail goes silent in mid-message. The rest of that message waits in the sender's kernel, which
// delivers it once the rail is repaired, long after the receive has completed.

#include "tests/outage/outage.h"

namespace weft::test {
namespace {

enum class Buffers { kResting, kPostedAgain, kBusy };

std::string BuffersName(const testing::TestParamInfo<Buffers>& info) {
  constexpr std::array kNames = {"Resting", "PostedAgain", "Busy"};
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
  network.DeafenAfter({1, 1}, 100 * kKiB);
  const Instant broken = Clock::now();
  flow.Limit(2 * kRound);
  job.AwaitWarning(0, IsOut(job, 1, 1));
  job.AwaitTraffic();
  if (GetParam() == Buffers::kPostedAgain) flow.receiver.limit = Traffic::kEndless;
  if (GetParam() == Buffers::kBusy) flow.Limit(Traffic::kEndless);

  network.Repair({1, 1}, Fault::kDeafness);
  // TCP's backoff doubles, so the kernel retransmits within another outage length.
  const Instant retried = Clock::now() + (Clock::now() - broken) + seconds(1);
  // A rail that is down is probed only while requests are outstanding.
  if (GetParam() != Buffers::kResting) {
    EXPECT_LT(AwaitReturn(job, 1), kTimeToReturn);
  }
  std::this_thread::sleep_until(retried);
  if (GetParam() != Buffers::kBusy) {
    EXPECT_EQ(flow.receiver.done, 2 * kRound);
  }

  // The receiver checks each buffer before it posts it again, and each message when it arrives.
  flow.Limit(Traffic::kEndless);
  EXPECT_LT(AwaitReturn(job, 1), kTimeToReturn);
  AwaitPayload(job, network, {0, 1});
  ExpectOneOutage(job, 1);
  job.Finish();
}

INSTANTIATE_TEST_SUITE_P(Central, StaleData,
                         testing::Values(Buffers::kResting, Buffers::kPostedAgain, Buffers::kBusy),
                         BuffersName);

}  // namespace
}  // namespace weft::test
