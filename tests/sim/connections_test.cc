// What happens to later traffic when a transfer fails, or a connection cannot be made.

#include <rdma/fi_ext.h>

#include <thread>

#include "tests/sim/in_virtual_time.h"
#include "tests/support/process.h"

namespace weft::sim {
namespace {

TEST(NicTimeout, FailsWhatASilentPathHasHeldForThatLong) {
  WithHazards({}, {2, 6}, [](TwoPorts& ports) {
    Simulator().SetLimits({.nic_timeout = std::chrono::seconds(5)});
    Simulator().SetPath(0, 1, PathState::kSilent);
    EXPECT_EQ(ports.OutcomeOfWrite(8, ports.bob.RemoteAddress(0), ports.bob.key()), -1);
    std::this_thread::sleep_for(std::chrono::seconds(4));
    EXPECT_EQ(ports.Outcome(), -1);
    std::this_thread::sleep_for(std::chrono::seconds(1));
    EXPECT_GT(ports.Outcome(), 0);
  });
}

TEST(Hits, NameTheFaultAndTheTwoProcesses) {
  WithHazards({}, {2, 6}, [](TwoPorts& ports) {
    Simulator().SetProcess(7);
    const Port carol({.nic = 2});
    const fi_addr_t to_carol = ports.alice.Insert(*carol.endpoint);
    std::vector<Hit> hits;
    Simulator().ObserveHits([&](const Hit& hit) { hits.push_back(hit); });
    Simulator().SetPath(0, 2, PathState::kBroken);
    ASSERT_EQ(Insist([&] { return ports.alice.Send(to_carol, 0, 8); }), 0);
    EXPECT_GT(ports.Outcome(), 0);
    EXPECT_EQ(ports.OutcomeOfWrite(8, ports.bob.RemoteAddress(0), ports.bob.key()), 0);
    Simulator().ObserveHits(nullptr);
    ASSERT_EQ(hits.size(), 1U);
    const auto [cause, kind, process, target_process, nic, target_nic] = hits[0];
    EXPECT_EQ(std::tuple(cause, kind, process, target_process, nic, target_nic),
              std::tuple(Hit::Cause::kBrokenPath, Hit::Kind::kSend, 0, 7, 0, 2));
  });
}

TEST(DeadQueuePair, FlushesWhatItHoldsAndIsReplacedFrom119) {
  if (!Plays("verbs")) GTEST_SKIP() << "only verbs has them";
  for (const Release release : {Release{1, 17}, Release{1, 19}}) {
    WithHazards({Hazard::kDeadQueuePairs}, release, [&](TwoPorts& ports) {
      const auto send = [&] { return ports.alice.Send(ports.to_bob, 0, 8); };
      const bool is_replaced = release.minor == 19;
      ASSERT_EQ(ports.bob.Receive(0, 8), 0);
      Simulator().SetPath(0, 1, PathState::kBrokenForWrites);
      ASSERT_EQ(ports.alice.Write(ports.to_bob, 8, ports.bob.RemoteAddress(0), ports.bob.key()), 0);
      ASSERT_EQ(send(), 0);
      ports.Settle();
      ASSERT_EQ(ports.at_alice.size(), 2U);
      EXPECT_EQ(std::exchange(ports.at_alice, {})[1].err, FI_ECANCELED);
      EXPECT_TRUE(ports.at_bob.empty());
      Simulator().SetPath(0, 1, PathState::kSilent);
      EXPECT_TRUE(!is_replaced || Insist(send) == -FI_EAGAIN);
      Simulator().SetPath(0, 1, PathState::kOpen);
      ASSERT_EQ(Insist(send), 0);
      EXPECT_EQ(ports.Outcome(), is_replaced ? 0 : FI_ECANCELED);
    });
  }
}

TEST(BlockingConnect, TakesTwoSecondsOverASilentPathBefore121) {
  if (!Plays("verbs")) GTEST_SKIP() << "only verbs connects";
  for (const Release release : {Release{1, 20}, Release{1, 21}}) {
    WithHazards({Hazard::kBlockingConnects}, release, [&](TwoPorts& ports) {
      Simulator().SetPath(0, 1, PathState::kSilent);
      EXPECT_EQ(SecondsOf([&] { EXPECT_EQ(ports.bob.Send(ports.to_alice, 0, 8), -FI_EAGAIN); }),
                release.minor == 20 ? 2 : 0);
    });
  }
}

TEST(PinnedPools, MakeAPostOnVerbsFailForLackOfMemory) {
  WithHazards({}, {2, 6}, [](TwoPorts& ports) {
    const auto send = [&] { return ports.bob.Send(ports.to_alice, 0, 8); };
    Simulator().SetLimits({.pinned_bytes = size_t{64} << 20});
    // Alice has already pinned 36 MiB.
    EXPECT_EQ(Insist(send), Plays("verbs") ? -FI_ENOMEM : 0);
    ports.alice.Shut();
    EXPECT_EQ(send(), Plays("verbs") ? -FI_EAGAIN : 0);
    Simulator().SetLimits({.pinned_bytes = 0});
    fid_mr* region = nullptr;
    const int code = fi_mr_reg(ports.bob.domain.get(), ports.bob.memory.data(), 8, FI_SEND, 0, 0, 0,
                               &region, nullptr);
    const Fid<fid_mr> owned(region);
    EXPECT_EQ(code, Plays("verbs") ? -FI_ENOMEM : 0);
  });
}

TEST(SharedReceiveQueue, LosesImmediatesOnVerbs) {
  if (Plays("cxi")) GTEST_SKIP() << "it has none";
  const test::ScopedVariable srx("FI_OFI_RXM_USE_SRX", "1");
  WithHazards({}, {2, 6}, [](TwoPorts& ports) {
    ports.alice.memory[0] = kMark;
    ASSERT_EQ(ports.alice.Write(ports.to_bob, 1, ports.bob.RemoteAddress(0), ports.bob.key(),
                                FI_REMOTE_CQ_DATA, 7),
              0);
    EXPECT_EQ(ports.Outcome(), 0);
    EXPECT_EQ(ports.bob.memory[0], kMark);
    EXPECT_EQ(ports.at_bob.empty(), Plays("verbs"));
  });
}

TEST(SharedReceiveQueue, NeedsADomainThatWasOpenedForItAndMuchPinnedMemory) {
  if (!Plays("verbs")) GTEST_SKIP() << "only verbs has one";
  WithHazards({}, {2, 6}, [](TwoPorts& ports) {
    const test::ScopedVariable srx("FI_OFI_RXM_USE_SRX", "1");
    const auto endpoint = ports.alice.OpenEndpoint();
    EXPECT_EQ(fi_inject(endpoint.get(), nullptr, 0, ports.to_bob), -FI_ENODATA);
    Simulator().SetLimits({.pinned_bytes = size_t{128} << 20});
    EXPECT_THROW(ports.alice.OpenEndpoint(), std::runtime_error);
  });
}

TEST(StallAfterLoss, KeepsEfasLaterMessagesFromTheirReceives) {
  WithHazards({Hazard::kStallAfterLoss}, {2, 6}, [](TwoPorts& ports) {
    ASSERT_EQ(ports.bob.Receive(0, 8), 0);
    for (const PathState state : {PathState::kBroken, PathState::kOpen}) {
      Simulator().SetPath(0, 1, state);
      ASSERT_EQ(ports.alice.Send(ports.to_bob, 0, 8), 0);
      EXPECT_EQ(ports.Outcome() == 0, state == PathState::kOpen);
    }
    EXPECT_EQ(ports.at_bob.empty(), PlaysEfaWithProtocols());
  });
}

TEST(OrderOfSends, IsGrantedByEfaOnlyBefore24) {
  if (!PlaysEfaWithProtocols()) GTEST_SKIP() << "only efa has withdrawn it";
  for (const Release release : {Release{2, 3}, Release{2, 4}}) {
    WithHazards({}, release, [&](TwoPorts& ports) {
      Simulator().SetRefusals(0, {.order = false});
      fid_ep* opened = nullptr;
      ASSERT_EQ(fi_endpoint(ports.alice.domain.get(), ports.alice.info, &opened, nullptr), 0);
      const Fid<fid_ep> endpoint(opened);
      const bool on = true;
      EXPECT_EQ(fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT,
                          FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES, &on, sizeof(on)),
                release.minor == 3 ? 0 : -FI_EOPNOTSUPP);
    });
  }
}

}  // namespace
}  // namespace weft::sim
