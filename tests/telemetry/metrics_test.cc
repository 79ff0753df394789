// Checks the metrics against known traffic, waits and faults.

#include "tests/telemetry/metrics_dir.h"

namespace weft::test {
namespace {

using testing::DoubleNear;
using testing::IsEmpty;
using testing::SizeIs;

// Polls `request` for `time`, as NCCL does, and expects it to stay pending.
void PollFor(TestComm& end, void* request, Duration time) {
  for (const Instant until = Clock::now() + time; Clock::now() < until;) {
    ASSERT_FALSE(end.Test(request).has_value());
    std::this_thread::sleep_for(milliseconds(10));
  }
}

auto AboutSeconds(double truth) { return DoubleNear(truth - 0.25, 0.3); }

TEST(Metrics, CountEveryMessageAndByteOnceWhetherTimedOrNot) {
  for (const char* every : {"0", "1"}) {
    const ScopedEnv tracing("WEFT_TRACE_MESSAGES", every);
    SimulateEachProtocol([every] {
      const MetricsDir dir;
      Host alice({0});
      Host bob({2});
      const Connection connection(alice, bob, kMiB);
      for (int round = 0; round < 25; ++round) {
        for (const size_t size : {size_t{0}, size_t{8}, 4 * kKiB, 100 * kKiB}) {
          ASSERT_TRUE(connection.TryTransfer(size));
        }
      }
      constexpr double kBytes = 25 * (8 + 104 * kKiB);
      const MetricsFile metrics = dir.AwaitMetrics();
      for (const auto& [own, other, direction] :
           {std::tuple(DeviceOf(alice), DeviceOf(bob), "direction=sent"),
            {DeviceOf(bob), DeviceOf(alice), "direction=received"}}) {
        EXPECT_EQ(metrics.Sum("device_messages_total", {own}), 100);
        EXPECT_EQ(metrics.Sum("device_bytes_total", {own, direction}), kBytes);
        EXPECT_EQ(metrics.Sum("peer_bytes_total", {own, direction, metrics.PeerLabelOn(other)}),
                  kBytes);
      }
      EXPECT_THAT(metrics.Sum("rail_bytes_total", {DeviceOf(alice), "direction=sent"}),
                  DoubleNear(kBytes + 2e4, 2e4));
      const double timed = metrics.Sum("device_latency_seconds_count");
      EXPECT_TRUE(*every == '1' ? timed == 200 : timed > 0 && timed < 20) << timed;
      EXPECT_EQ(metrics.Sum("peer_latency_seconds_count"), timed);
      for (const char* name : {"errors_total", "retries_total", "waiting_requests"}) {
        EXPECT_EQ(metrics.Sum(absl::StrCat("device_", name)), 0) << name;
      }
      EXPECT_THAT(dir.FileNames(), SizeIs(1));
    });
  }
}

TEST(Metrics, AGroupCountsAsItsBuffersAndKeepsItsSizesWhenTimed) {
  const ScopedEnv tracing("WEFT_TRACE_MESSAGES", "1");
  Simulate([] {
    const MetricsDir dir;
    Host alice({0});
    Host bob({2});
    const Connection connection(alice, bob, kMiB);
    void* group = connection.receiver->PostGroup({{0, 100, 1}, {100, 100, 2}, {200, 100, 3}});
    for (const int tag : {1, 2, 3}) {
      connection.sender->Complete(
          connection.sender->Send(0, 10 * static_cast<size_t>(tag - 1), 1, tag));
    }
    EXPECT_THAT(connection.receiver->CompleteGroup(group, 3), testing::ElementsAre(0, 10, 20));
    const MetricsFile metrics = dir.AwaitMetrics();
    EXPECT_EQ(metrics.Sum("device_messages_total", {"direction=received"}), 3);
    EXPECT_EQ(metrics.Sum("device_bytes_total", {"direction=received"}), 30);
  });
}

TEST(Metrics, NameTheLatePeerWhatIsAwaitedOfItAndTheAgeOfTheOldest) {
  for (const bool sending : {false, true}) {
    SimulateEachProtocol([sending] {
      const MetricsDir dir;
      Host alice({0});
      Host bob({2});
      Host carol({4});
      const Connection idle(alice, carol, kMiB);
      const Connection late(sending ? alice : bob, sending ? bob : alice, kMiB);
      TestComm& own = sending ? *late.sender : *late.receiver;
      TestComm& other = sending ? *late.receiver : *late.sender;
      void* first = own.Post(0, 100 * kKiB);
      PollFor(own, first, seconds(2));
      void* second = own.Post(0, 100 * kKiB);
      PollFor(own, second, seconds(1));

      MetricsFile metrics = dir.ReadMetrics();
      const std::vector<std::string> labels = {DeviceOf(alice), metrics.PeerLabelOn(DeviceOf(bob)),
                                               sending ? "awaits=receive" : "awaits=message"};
      EXPECT_THAT(metrics.Find("peer_waiting_requests"), SizeIs(1));
      EXPECT_EQ(metrics.Sum("peer_waiting_requests", labels), 2);
      EXPECT_EQ(metrics.Sum("device_waiting_requests"), 2);
      EXPECT_THAT(metrics.Sum("peer_oldest_wait_seconds", labels), AboutSeconds(3));
      EXPECT_LT(metrics.Sum("peer_silent_seconds", {DeviceOf(alice)}), 1.5);

      other.Complete(other.Post(0, 100 * kKiB));
      own.Complete(first);
      PollFor(own, second, seconds(1));
      EXPECT_THAT(dir.ReadMetrics().Sum("peer_oldest_wait_seconds", labels), AboutSeconds(2));
      other.Complete(other.Post(0, 100 * kKiB));
      own.Complete(second);
      dir.AwaitMetrics();
      EXPECT_THAT(dir.AwaitMetrics().Find("peer_waiting_requests"), IsEmpty());
    });
  }
}

TEST(Metrics, LatencyFallsInTheBucketOfItsTime) {
  const ScopedEnv tracing("WEFT_TRACE_MESSAGES", "1");
  Simulate([] {
    const MetricsDir dir;
    Host alice({0});
    Host bob({2});
    const Connection connection(alice, bob, kMiB);
    void* receive = connection.receiver->Post(0, 8);
    std::this_thread::sleep_for(milliseconds(500));
    connection.sender->Complete(connection.sender->Post(0, 8));
    connection.receiver->Complete(receive);
    const MetricsFile metrics = dir.AwaitMetrics();
    EXPECT_EQ(metrics.Sum("device_latency_seconds_bucket", {DeviceOf(bob), "le=0.262144"}), 0);
    EXPECT_EQ(metrics.Sum("device_latency_seconds_bucket", {DeviceOf(bob), "le=1.048576"}), 1);
    EXPECT_THAT(metrics.Sum("device_latency_seconds_sum", {DeviceOf(bob)}), DoubleNear(0.5, 0.01));
  });
}

// The frozen worker also holds its lock, which must not keep the other workers out of the file.
TEST(Metrics, AConnectToAFrozenPeerNamesItThoughItNeverAnswered) {
  Simulate([] {
    const MetricsDir dir;
    Host alice({0});
    Host bob({2});
    const std::string own = DeviceOf(alice);
    const std::string other = DeviceOf(bob);
    const ListenResult listening = bob.Listen();
    dir.AwaitMetrics();
    {
      const ScopedRankFault fault(bob, RankFault::kFrozen);
      Handle handle = listening.handle;
      void* comm = nullptr;
      Must(alice.plugin().Connect(0, &handle, &comm));
      std::this_thread::sleep_for(seconds(3));
      const MetricsFile metrics = dir.ReadMetrics();
      const std::string peer = metrics.PeerLabelOn(other);
      EXPECT_THAT(metrics.Sum("peer_oldest_wait_seconds", {own, peer, "awaits=connect"}),
                  AboutSeconds(2.9));
      EXPECT_GT(metrics.Sum("peer_silent_seconds", {own, peer}), 2);
      EXPECT_THAT(metrics.Find("peer_info", {own, peer, "peer_pid="}), SizeIs(1));
    }
    std::this_thread::sleep_for(seconds(1));
    EXPECT_THAT(dir.ReadMetrics().Find("peer_info", {own, absl::StrCat("peer_pid=", getpid())}),
                SizeIs(1));
  });
}

TEST(Metrics, ShowWhichRailIsDownAndForWhichPeerUntilItReturns) {
  const ScopedEnv stripe("WEFT_MIN_STRIPE_SIZE", "4K");
  Simulate([] {
    const MetricsDir dir;
    Host alice({0, 1});
    Host bob({2, 3});
    const std::string good = "rail=" + NameOfNic(0);
    const std::string bad = "rail=" + NameOfNic(1);
    traffic::Traffic traffic(alice, bob);
    traffic.RunFor(milliseconds(300));
    EXPECT_GT(dir.ReadMetrics().Sum("rail_latency_seconds_count", {bad}), 0);
    SetNic(1, PathState::kSilent);
    traffic.RunFor(milliseconds(600));
    EXPECT_GT(dir.ReadMetrics().Sum("rail_waiting_requests", {bad}), 0);
    EXPECT_THAT(dir.ReadMetrics().Sum("rail_oldest_wait_seconds", {bad}), DoubleNear(0.5, 0.2));
    EXPECT_EQ(dir.ReadMetrics().Sum("rail_waiting_requests", {good}), 0);
    EXPECT_GT(dir.ReadMetrics().Sum("peer_waiting_requests", {"awaits=delivery"}), 0);

    traffic.RunUntilLogged("is down", 2);
    traffic.RunFor(seconds(1));
    const MetricsFile during = dir.ReadMetrics();
    for (const char* name : {"rail_peers_out", "rail_failovers_total", "peer_rail_out"}) {
      EXPECT_EQ(during.Sum(name, {bad}), 1) << name;
      EXPECT_EQ(during.Sum(name, {good}), 0) << name;
    }
    EXPECT_GT(during.Sum("rail_retries_total", {bad}), 0);
    EXPECT_EQ(during.Sum("peer_retries_total"), during.Sum("rail_retries_total"));
    EXPECT_EQ(during.Sum("peer_failovers_total"), 2);
    EXPECT_THAT(dir.ReadText(".failover.trace.json"), testing::HasSubstr("its traffic has moved"));

    SetNic(1, PathState::kOpen);
    traffic.RunUntilLogged("is back", 2);
    traffic.RunFor(milliseconds(300));
    const MetricsFile after = dir.ReadMetrics();
    EXPECT_EQ(after.Sum("rail_peers_out") + after.Sum("peer_rail_out"), 0);
    EXPECT_EQ(after.Sum("device_errors_total"), 0);
    after.ExpectNoCounterBelow(during);

    SetNic(1, PathState::kBrokenForWrites);
    traffic.RunUntilLogged("is down", 4);
    traffic.RunFor(milliseconds(300));
    EXPECT_GT(dir.ReadMetrics().Sum("rail_errors_total", {bad}), 0);
    EXPECT_EQ(dir.ReadMetrics().Sum("rail_errors_total", {good}), 0);
  });
}

TEST(Metrics, ALostPeerIsShownUntilTheProcessContinuesWithoutThatCommunicator) {
  const ScopedEnv timeout("WEFT_PEER_TIMEOUT", "2s");
  Simulate([] {
    const MetricsDir dir;
    Host carol({4});
    const Connection other(carol, carol, kKiB);
    {
      Host alice({0});
      Host bob({2});
      const Connection connection(bob, alice, kMiB);
      const ScopedRankFault fault(bob, RankFault::kCutOff);
      EXPECT_EQ(AwaitResult(*connection.receiver, connection.receiver->Post(0, 8)),
                Result::kRemoteError);
      other.ExpectTransfer(8);
      EXPECT_EQ(dir.AwaitMetrics().Sum("peer_lost"), 1);
    }
    EXPECT_GE(dir.AwaitMetrics().Sum("peer_lost"), 1);
    other.ExpectTransfer(8);
    EXPECT_EQ(dir.AwaitMetrics().Sum("peer_lost"), 0);
    TakeWarnings();
  });
}

TEST(Metrics, OneFileKeepsCountingAcrossCommunicatorsAndSaysWhenAllHaveEnded) {
  const ScopedEnv rank("RANK", "7");
  const ScopedEnv task("SLURM_PROCID", "0");
  SimulateEachProtocol([] {
    const MetricsDir dir;
    MetricsFile before("");
    for (int life = 1; life <= 2; ++life) {
      {
        Host alice({0});
        Host bob({2});
        const Connection connection(alice, bob, kMiB);
        EXPECT_EQ(dir.AwaitMetrics().Sum("process_ended"), 0);
        // Only the worker's final sample, taken when it closes, can include this message.
        ASSERT_TRUE(connection.TryTransfer(1000));
      }
      const MetricsFile metrics = dir.ReadMetrics();
      EXPECT_EQ(metrics.Sum("process_ended"), 1);
      EXPECT_THAT(metrics.Find("process_info", {"rank=7"}), SizeIs(1));
      EXPECT_EQ(metrics.Sum("device_bytes_total"), life * 2000);
      EXPECT_EQ(metrics.Sum("peer_bytes_total"), life * 2000);
      EXPECT_EQ(metrics.Sum("peer_lost") + metrics.Sum("device_errors_total"), 0);
      EXPECT_THAT(metrics.Find("endpoint_info"), IsEmpty());
      metrics.ExpectNoCounterBelow(std::exchange(before, metrics));
    }
  });
}

}  // namespace
}  // namespace weft::test
