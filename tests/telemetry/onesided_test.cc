// The same metrics for the one-sided layer.

#include "tests/onesided/rig.h"
#include "tests/telemetry/observed.h"

namespace weft::onesided {
namespace {

TEST(OneSidedMetrics, CountOperationsAndMessagesAndAgeThoseThatWait) {
  test::Simulate([] {
    const test::Observed folder;
    Site site({{"WEFT_TRACE_MESSAGES", "1"}});
    const auto alice = site.Open({}, {0});
    const auto bob = site.Open({}, {2});
    Peer& peer = Add(*alice, bob->card());
    const Area own(*alice, kMiB);
    const Area other(*bob, kMiB);
    Must(bob->SetHandler(1, {[](void*, Peer*, Tag, std::span<std::byte>) {}, nullptr}));
    std::array<Ending, 5> endings;
    Must(alice->Put(peer, own.part(0, 100 * kKiB), other.at(), endings[0].callback()));
    Must(alice->Get(peer, own.part(0, 300), other.at(), endings[1].callback()));
    Must(alice->Apply(peer, other.at(), {.operand = 1}, {}, endings[2].callback()));
    for (size_t i = 0; i < 3; ++i) Must(endings[i].Await(*alice));
    Insist(*alice, [&] { return alice->SendImmediate(peer, 1, own.bytes().first(50), {}, {}); });

    const std::string device = "device=" + alice->device_name();
    test::Page page = folder.Next();
    EXPECT_EQ(page.Sum("device_messages_total", {device}), 4);
    EXPECT_EQ(page.Sum("peer_bytes_total", {device, "direction=sent"}), 100 * kKiB + 8 + 50);
    EXPECT_EQ(page.Sum("peer_bytes_total", {"direction=received"}), 300 + 50);
    EXPECT_EQ(page.Sum("device_latency_seconds_count"), 4);
    EXPECT_THAT(folder.AskForTrace(),
                testing::AllOf(testing::HasSubstr("\"put to "), testing::HasSubstr("\"get from "),
                               testing::HasSubstr("\"atomic at ")));

    for (const int nic : {2, 3}) test::SetNic(nic, sim::PathState::kSilent);
    for (size_t i = 3; i < 5; ++i) {
      Must(alice->Put(peer, own.all(), other.at(), endings[i].callback()));
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
    page = folder.Last();
    const std::vector<std::string> labels = {device, page.PeerOn("device=" + bob->device_name()),
                                             "awaits=delivery"};
    EXPECT_EQ(page.Sum("peer_waiting_requests", labels), 2);
    EXPECT_NEAR(page.Sum("peer_oldest_wait_seconds", labels), 1.75, 0.3);
    alice->Abort();
    bob->Abort();
  });
}

}  // namespace
}  // namespace weft::onesided
