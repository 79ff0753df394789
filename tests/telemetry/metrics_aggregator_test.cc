// Aggregation in a process that has more peers than a metrics file lists individually.

#include "telemetry/prometheus.h"
#include "tests/telemetry/metrics_dir.h"

namespace weft::telemetry {
namespace {

constexpr uint64_t kPeers = 5000;

// Each peer has been sent as many bytes as its number.
WorkerSample SampleWithManyPeers(bool first) {
  WorkerSample sample{.device = "d", .protocol = "rdma", .rails = {{"r"}}};
  for (uint64_t i = 0; i < kPeers; ++i) {
    sample.peers.push_back({HashedWorkerId{i}, {"h", 1}, {.sent = {1, i}}, {}, false, first});
  }
  return sample;
}

test::MetricsFile ExportSample(MetricsAggregator& aggregator, const WorkerSample& sample) {
  aggregator.Add(sample);
  return test::MetricsFile(FormatPrometheus({.name = "p"}, {}, aggregator.Snapshot({&sample, 1})));
}

std::string LabelOf(uint64_t peer) { return "peer=" + Format(HashedWorkerId{peer}); }

TEST(MetricsAggregator, NamesThePeersThatBlockTheJobFirstAndSumsTheRest) {
  WorkerSample sample = SampleWithManyPeers(true);
  for (uint64_t i = 1000; i < 2000; ++i) {
    sample.peers[i].gauges.backlogs[WaitReason::kMessage] = {2, std::chrono::seconds(3000 - i)};
  }
  sample.peers[1999].gauges.silence = std::chrono::seconds(3);
  MetricsAggregator aggregator;
  const test::MetricsFile metrics = ExportSample(aggregator, sample);
  EXPECT_EQ(metrics.Sum("peer_info"), MetricsAggregator::kMaxNamedPeers);
  EXPECT_LT(metrics.series.size(), 1100U);
  for (const uint64_t peer : {1000U, 1062U, 1999U}) {
    EXPECT_EQ(metrics.Sum("peer_waiting_requests", {LabelOf(peer)}), 2) << peer;
  }
  EXPECT_EQ(metrics.Sum("peer_oldest_wait_seconds", {"peer=other"}), 3000 - 1063);
  EXPECT_EQ(metrics.Sum("peer_waiting_requests"), 2000);
  EXPECT_EQ(metrics.Sum("peer_bytes_total"), metrics.Sum("device_bytes_total"));
}

TEST(MetricsAggregator, NoCounterFallsAsPeersGainAndLoseTheirNamesOrLeave) {
  MetricsAggregator aggregator;
  std::vector<test::MetricsFile> history;
  for (uint64_t round = 0; round < 6; ++round) {
    WorkerSample sample = SampleWithManyPeers(round == 0);
    for (uint64_t i = 0; i < 100; ++i) {
      sample.peers[round % 2 * 100 + i].gauges.backlogs[WaitReason::kReceive] = {
          1, std::chrono::seconds(1)};
    }
    for (PeerSample& peer : sample.peers) peer.last = round == 5;
    const test::MetricsFile metrics = ExportSample(aggregator, sample);
    for (const test::MetricsFile& earlier : history) metrics.ExpectNoCounterBelow(earlier);
    EXPECT_EQ(metrics.Sum("device_messages_total"), (round + 1) * kPeers);
    if (round == 4) {
      EXPECT_EQ(metrics.Sum("peer_messages_total", {LabelOf(99)}), 5);
    }
    history.push_back(metrics);
  }
}

TEST(Histogram, ABoundBelongsToItsOwnBucket) {
  for (size_t i = 0; i + 1 < Histogram::kBuckets; ++i) {
    Histogram histogram;
    for (const int off : {-1, 0, 1}) histogram.Add(Histogram::UpperBound(i) + Duration(off));
    EXPECT_EQ(histogram.buckets[i], 2U) << i;
    EXPECT_EQ(histogram.buckets[i + 1], 1U) << i;
  }
  Histogram ends;
  ends.Add(Duration());
  ends.Add(std::chrono::hours(100));
  EXPECT_EQ(ends.buckets.front() + ends.buckets.back(), 2U);
}

}  // namespace
}  // namespace weft::telemetry
