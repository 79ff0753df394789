// Adding and removing peers.

#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

using Peers = Pair;

TEST_F(Peers, ACardGivesTheSamePeerWhereverItLies) {
  const std::vector cards = {bob->card(), alice->card(), bob->card()};
  const std::vector<Peer*> peers = Must(alice->AddPeers(cards));
  EXPECT_THAT(peers, testing::ElementsAre(&to_bob, testing::Ne(&to_bob), &to_bob));
  EXPECT_THAT(Must(alice->AddPeers({})), testing::IsEmpty());
}

TEST_F(Peers, AFailedAddAddsNone) {
  Card damaged{};
  damaged.fill(std::byte{0x5a});
  const std::vector cards = {alice->card(), damaged};
  EXPECT_THAT(test::ErrorOf(bob->AddPeers(cards)), HasSubstr("card 1"));
  Inbox inbox(*bob, 1);
  Must(alice->Send(to_bob, 1, alice->Allocate(1)));
  Until([&] { return !inbox.messages.empty(); });
  EXPECT_EQ(inbox.messages[0].from, nullptr);

  const Peer& to_alice = Add(*bob, alice->card());
  Must(alice->Send(to_bob, 1, alice->Allocate(1)));
  Until([&] { return inbox.messages.size() == 2; });
  EXPECT_EQ(inbox.messages[1].from, &to_alice);
}

TEST_F(Peers, AreConnectedOnlyOnFirstUse) {
  if (!Simulated()) GTEST_SKIP() << "only the simulator counts packets";
  const uint64_t before = sim::Simulator().CountersOf(0).sends;
  Add(*bob, alice->card());
  Must(alice->Flush(&to_bob));
  Idle(100);
  EXPECT_EQ(sim::Simulator().CountersOf(0).sends, before);
  ExpectUsable();
  EXPECT_GT(sim::Simulator().CountersOf(0).sends, before);
}

TEST_F(Peers, RemovalSkipsNullAndUnknownOnes) {
  alice->RemovePeer(nullptr);
  alice->RemovePeer(&Add(*bob, alice->card()));
  bob->RemovePeer(&to_bob);
  ExpectUsable();
}

TEST_F(Peers, RemovalLosesNoCallbackAndThePeerCanComeBack) {
  Area& here = Make(*alice, kMiB);
  Area& there = Make(*bob, kMiB);
  Area& counter = Make(*bob, 8);
  Inbox inbox(*bob, 1);
  // The first round removes the peer while it is connecting.
  for (size_t round = 1; round <= 4; ++round) {
    Peer& peer = Add(*alice, bob->card());
    Fill(here.bytes(), round);
    Ending& put = Expect();
    Ending& sent = Expect();
    Must(alice->Put(peer, here.all(), there.at(), Signal{counter.at()}, put.callback()));
    Must(alice->Send(peer, 1, alice->Allocate(8), sent.callback(), {.always_call_back = true}));
    alice->RemovePeer(&peer);
    alice->RemovePeer(&peer);
    Until([&] { return put.came() && sent.came() && inbox.messages.size() == round; });
    Must(put.status);
    Must(sent.status);
    EXPECT_EQ(put.peer, &peer);
    EXPECT_TRUE(Holds(there.bytes(), round));
    EXPECT_EQ(counter.word(0), round);
  }
}

TEST_F(Peers, ComeAndGoBesideTraffic) {
  Area& counter = Make(*alice, 8);
  Area& here = Make(*alice, kMiB);
  Area& there = Make(*bob, kMiB);
  for (size_t round = 1; round <= 3; ++round) {
    Fill(here.bytes(), round);
    Must(alice->Put(to_bob, here.all(), there.at()));
    const auto visitor = site.Open();
    Peer& to_visitor = Add(*alice, visitor->card());
    Must(visitor->Raise(Add(*visitor, alice->card()), {counter.at()}));
    Must(visitor->Flush());
    visitor->Close();
    alice->RemovePeer(&to_visitor);
    alice->Progress();
    Must(alice->Flush());
    EXPECT_EQ(counter.word(0), round);
    EXPECT_TRUE(Holds(there.bytes(), round));
  }
}

TEST_F(Peers, ATransportReachesItself) {
  Peer& self = Add(*alice, alice->card());
  Area& from = Make(*alice, kMiB);
  Area& to = Make(*alice, kMiB);
  Area& counter = Make(*alice, 8);
  Inbox inbox(*alice, 1);
  Fill(from.bytes(), 1);
  Must(alice->Put(self, from.all(), to.at(), Signal{counter.at(), 3}));
  Must(alice->Send(self, 1, alice->Allocate(kLargestSend)));
  Must(alice->Flush(&self));
  EXPECT_TRUE(Holds(to.bytes(), 1));
  EXPECT_EQ(counter.word(0), 3U);
  Until([&] { return !inbox.messages.empty(); });
  EXPECT_EQ(inbox.messages[0].from, &self);
}

TEST_F(Peers, BothMayCallFirstAtOnce) {
  Area& hers = Make(*alice, 8);
  Area& his = Make(*bob, 8);
  Must(alice->Raise(to_bob, {his.at(), 1}));
  Must(bob->Raise(Add(*bob, alice->card()), {hers.at(), 2}));
  Must(alice->Flush());
  Must(bob->Flush());
  EXPECT_EQ(his.word(0), 1U);
  EXPECT_EQ(hers.word(0), 2U);
}

}  // namespace
}  // namespace weft::onesided
