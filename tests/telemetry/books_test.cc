// Aggregation in a process that has more peers than a metrics file lists individually.

#include "protocols/telemetry/exposition.h"
#include "tests/telemetry/observed.h"

namespace weft::telemetry {
namespace {

constexpr uint64_t kPeers = 5000;

// Each peer has been sent as many bytes as its number.
Reading Crowd(bool first) {
  Reading reading{.device = "d", .protocol = "rdma", .rails = {{"r"}}};
  for (uint64_t i = 0; i < kPeers; ++i) {
    reading.peers.push_back({Alias{i}, {"h", 1}, {.sent = {1, i}}, {}, false, first});
  }
  return reading;
}

test::Page PageOf(Books& books, const Reading& reading) {
  books.Enter(reading);
  return test::Page(AsMetrics({.name = "p"}, {}, books.Close({&reading, 1})));
}

std::string LabelOf(uint64_t peer) { return "peer=" + Format(Alias{peer}); }

TEST(Books, NameThoseThatHoldUpTheJobFirstAndSumTheRest) {
  Reading reading = Crowd(true);
  for (uint64_t i = 1000; i < 2000; ++i) {
    reading.peers[i].state.backlogs[Awaits::kMessage] = {2, std::chrono::seconds(3000 - i)};
  }
  reading.peers[1999].state.silence = std::chrono::seconds(3);
  Books books;
  const test::Page page = PageOf(books, reading);
  EXPECT_EQ(page.Sum("peer_info"), Books::kMostNamedPeers);
  EXPECT_LT(page.series.size(), 1100U);
  for (const uint64_t peer : {1000U, 1062U, 1999U}) {
    EXPECT_EQ(page.Sum("peer_waiting_requests", {LabelOf(peer)}), 2) << peer;
  }
  EXPECT_EQ(page.Sum("peer_oldest_wait_seconds", {"peer=other"}), 3000 - 1063);
  EXPECT_EQ(page.Sum("peer_waiting_requests"), 2000);
  EXPECT_EQ(page.Sum("peer_bytes_total"), page.Sum("device_bytes_total"));
}

TEST(Books, NoCounterFallsAsPeersGainAndLoseTheirNamesOrLeave) {
  Books books;
  std::vector<test::Page> pages;
  for (uint64_t round = 0; round < 6; ++round) {
    Reading reading = Crowd(round == 0);
    for (uint64_t i = 0; i < 100; ++i) {
      reading.peers[round % 2 * 100 + i].state.backlogs[Awaits::kReceive] = {
          1, std::chrono::seconds(1)};
    }
    for (PeerReading& peer : reading.peers) peer.last = round == 5;
    const test::Page page = PageOf(books, reading);
    for (const test::Page& earlier : pages) page.ExpectNoCounterBelow(earlier);
    EXPECT_EQ(page.Sum("device_messages_total"), (round + 1) * kPeers);
    if (round == 4) {
      EXPECT_EQ(page.Sum("peer_messages_total", {LabelOf(99)}), 5);
    }
    pages.push_back(page);
  }
}

TEST(Histogram, ABoundBelongsToItsOwnBucket) {
  for (size_t i = 0; i + 1 < Histogram::kBuckets; ++i) {
    Histogram histogram;
    for (const int off : {-1, 0, 1}) histogram.Add(Histogram::BoundOf(i) + Duration(off));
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
