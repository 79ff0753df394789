// The same metrics for the one-sided layer.

#include "tests/onesided/fixture.h"
#include "tests/telemetry/metrics_dir.h"

namespace weft::onesided {
namespace {

TEST(OneSidedMetrics, CountOperationsAndMessagesAndAgeThoseThatWait) {
  test::Simulate([] {
    const test::MetricsDir dir;
    TestRuntime runtime({{"WEFT_TRACE_MESSAGES", "1"}});
    const auto alice = runtime.Open({}, {0});
    const auto bob = runtime.Open({}, {2});
    Peer& peer = AddPeer(*alice, bob->worker_address());
    const TestRegion own(*alice, kMiB);
    const TestRegion other(*bob, kMiB);
    Must(bob->SetHandler(1, {[](void*, Peer*, Tag, std::span<std::byte>) {}, nullptr}));
    std::array<CompletionRecord, 5> completions;
    Must(alice->Put(peer, own.part(0, 100 * kKiB), other.at(), completions[0].callback()));
    Must(alice->Get(peer, own.part(0, 300), other.at(), completions[1].callback()));
    Must(alice->PostAtomic(peer, other.at(), {.operand = 1}, {}, completions[2].callback()));
    for (size_t i = 0; i < 3; ++i) Must(completions[i].Await(*alice));
    RetryWhileBusy(*alice,
                   [&] { return alice->SendImmediate(peer, 1, own.bytes().first(50), {}, {}); });

    const std::string device = "device=" + alice->device_name();
    test::MetricsFile metrics = dir.AwaitMetrics();
    EXPECT_EQ(metrics.Sum("device_messages_total", {device}), 4);
    EXPECT_EQ(metrics.Sum("peer_bytes_total", {device, "direction=sent"}), 100 * kKiB + 8 + 50);
    EXPECT_EQ(metrics.Sum("peer_bytes_total", {"direction=received"}), 300 + 50);
    EXPECT_EQ(metrics.Sum("device_latency_seconds_count"), 4);
    EXPECT_THAT(dir.RequestTrace(),
                testing::AllOf(testing::HasSubstr("\"put to "), testing::HasSubstr("\"get from "),
                               testing::HasSubstr("\"atomic at ")));

    for (const int nic : {2, 3}) test::SetNic(nic, sim::PathState::kSilent);
    for (size_t i = 3; i < 5; ++i) {
      Must(alice->Put(peer, own.all(), other.at(), completions[i].callback()));
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
    metrics = dir.ReadMetrics();
    const std::vector<std::string> labels = {
        device, metrics.PeerLabelOn("device=" + bob->device_name()), "awaits=delivery"};
    EXPECT_EQ(metrics.Sum("peer_waiting_requests", labels), 2);
    EXPECT_NEAR(metrics.Sum("peer_oldest_wait_seconds", labels), 1.75, 0.3);
    alice->Abort();
    bob->Abort();
  });
}

}  // namespace
}  // namespace weft::onesided
