// Adding and removing peers.

#include "tests/onesided/transport_pair.h"

namespace weft::onesided {
namespace {

using Peers = TransportPair;

TEST_F(Peers, EqualWorkerAddressesYieldTheSamePeer) {
  const std::vector addresses = {bob->worker_address(), alice->worker_address(),
                                 bob->worker_address()};
  const std::vector<Peer*> peers = Must(alice->AddPeers(addresses));
  EXPECT_THAT(peers, testing::ElementsAre(&to_bob, testing::Ne(&to_bob), &to_bob));
  EXPECT_THAT(Must(alice->AddPeers({})), testing::IsEmpty());
}

TEST_F(Peers, AFailedAddAddsNone) {
  WorkerAddress damaged{};
  damaged.fill(std::byte{0x5a});
  const std::vector addresses = {alice->worker_address(), damaged};
  EXPECT_THAT(test::ErrorOf(bob->AddPeers(addresses)), HasSubstr("peer address 1"));
  Inbox inbox(*bob, 1);
  Must(alice->Send(to_bob, 1, alice->Allocate(1)));
  ProgressUntil([&] { return !inbox.messages.empty(); });
  EXPECT_EQ(inbox.messages[0].from, nullptr);

  const Peer& to_alice = AddPeer(*bob, alice->worker_address());
  Must(alice->Send(to_bob, 1, alice->Allocate(1)));
  ProgressUntil([&] { return inbox.messages.size() == 2; });
  EXPECT_EQ(inbox.messages[1].from, &to_alice);
}

TEST_F(Peers, AreConnectedOnlyOnFirstUse) {
  if (!IsSimulated()) GTEST_SKIP() << "only the simulator counts packets";
  const uint64_t before = sim::Simulator().CountersOf(0).sends;
  AddPeer(*bob, alice->worker_address());
  Must(alice->Flush(&to_bob));
  ProgressRounds(100);
  EXPECT_EQ(sim::Simulator().CountersOf(0).sends, before);
  ExpectUsable();
  EXPECT_GT(sim::Simulator().CountersOf(0).sends, before);
}

TEST_F(Peers, RemovalSkipsNullAndUnknownOnes) {
  alice->RemovePeer(nullptr);
  alice->RemovePeer(&AddPeer(*bob, alice->worker_address()));
  bob->RemovePeer(&to_bob);
  ExpectUsable();
}

TEST_F(Peers, RemovalLosesNoCallbackAndThePeerCanComeBack) {
  TestRegion& here = MakeRegion(*alice, kMiB);
  TestRegion& there = MakeRegion(*bob, kMiB);
  TestRegion& counter = MakeRegion(*bob, 8);
  Inbox inbox(*bob, 1);
  // The first round removes the peer while it is connecting.
  for (size_t round = 1; round <= 4; ++round) {
    Peer& peer = AddPeer(*alice, bob->worker_address());
    FillPattern(here.bytes(), round);
    CompletionRecord& put = NewCompletion();
    CompletionRecord& sent = NewCompletion();
    Must(alice->Put(peer, here.all(), there.at(), Signal{counter.at()}, put.callback()));
    Must(alice->Send(peer, 1, alice->Allocate(8), sent.callback(), {.always_call_back = true}));
    alice->RemovePeer(&peer);
    alice->RemovePeer(&peer);
    ProgressUntil(
        [&] { return put.completed() && sent.completed() && inbox.messages.size() == round; });
    Must(put.status);
    Must(sent.status);
    EXPECT_EQ(put.peer, &peer);
    EXPECT_TRUE(MatchesPattern(there.bytes(), round));
    EXPECT_EQ(counter.word(0), round);
  }
}

TEST_F(Peers, ComeAndGoBesideTraffic) {
  TestRegion& counter = MakeRegion(*alice, 8);
  TestRegion& here = MakeRegion(*alice, kMiB);
  TestRegion& there = MakeRegion(*bob, kMiB);
  for (size_t round = 1; round <= 3; ++round) {
    FillPattern(here.bytes(), round);
    Must(alice->Put(to_bob, here.all(), there.at()));
    const auto transient = runtime.Open();
    Peer& to_transient = AddPeer(*alice, transient->worker_address());
    Must(transient->PostSignal(AddPeer(*transient, alice->worker_address()), {counter.at()}));
    Must(transient->Flush());
    transient->Close();
    alice->RemovePeer(&to_transient);
    alice->Progress();
    Must(alice->Flush());
    EXPECT_EQ(counter.word(0), round);
    EXPECT_TRUE(MatchesPattern(there.bytes(), round));
  }
}

TEST_F(Peers, ATransportReachesItself) {
  Peer& self = AddPeer(*alice, alice->worker_address());
  TestRegion& from = MakeRegion(*alice, kMiB);
  TestRegion& to = MakeRegion(*alice, kMiB);
  TestRegion& counter = MakeRegion(*alice, 8);
  Inbox inbox(*alice, 1);
  FillPattern(from.bytes(), 1);
  Must(alice->Put(self, from.all(), to.at(), Signal{counter.at(), 3}));
  Must(alice->Send(self, 1, alice->Allocate(kMaxAmSize)));
  Must(alice->Flush(&self));
  EXPECT_TRUE(MatchesPattern(to.bytes(), 1));
  EXPECT_EQ(counter.word(0), 3U);
  ProgressUntil([&] { return !inbox.messages.empty(); });
  EXPECT_EQ(inbox.messages[0].from, &self);
}

TEST_F(Peers, BothMayConnectAtOnce) {
  TestRegion& hers = MakeRegion(*alice, 8);
  TestRegion& his = MakeRegion(*bob, 8);
  Must(alice->PostSignal(to_bob, {his.at(), 1}));
  Must(bob->PostSignal(AddPeer(*bob, alice->worker_address()), {hers.at(), 2}));
  Must(alice->Flush());
  Must(bob->Flush());
  EXPECT_EQ(his.word(0), 1U);
  EXPECT_EQ(hers.word(0), 2U);
}

}  // namespace
}  // namespace weft::onesided
