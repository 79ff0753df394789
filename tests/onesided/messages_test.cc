// Fragments and active messages.

#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

class Messages : public Pair {
 protected:
  static constexpr Tag kTag = kTags - 1;

  void Connect() {
    Must(alice->Send(to_bob, kTag, alice->Allocate(0)));
    EXPECT_THAT(Next(), testing::IsEmpty());
  }
  std::vector<std::byte> Next() {
    Until([this] { return inbox.messages.size() > taken_; });
    return inbox.messages[taken_++].bytes;
  }
  Fragment Filled(size_t size, uint64_t name) {
    Fragment fragment = alice->Allocate(size);
    Fill(fragment.bytes(), name);
    return fragment;
  }
  // Returns how many fragments of that size can be allocated.
  size_t Supply(size_t size) {
    std::vector<Fragment> held;
    while (Fragment fragment = alice->Allocate(size)) held.push_back(std::move(fragment));
    return held.size();
  }

  Inbox inbox{*bob, kTag};

 private:
  size_t taken_ = 0;
};

TEST_F(Messages, EachClassOfFragmentsRunsOutAloneAndComesBack) {
  std::vector<Fragment> held;
  for (const auto [size, most] :
       {std::pair<size_t, size_t>(1, 1024), {kEagerLimit, 1024}, {kEagerLimit + 1, 128}}) {
    EXPECT_EQ(Supply(size), most);
    for (size_t i = 0; i < most; ++i) held.push_back(alice->Allocate(size));
    EXPECT_EQ(held.back().size(), size);
    EXPECT_FALSE(alice->Allocate(size));
    Must(alice->WhyNoFragment(size));
  }
  held.pop_back();
  EXPECT_EQ(Supply(kLargestSend), 1U);
}

TEST_F(Messages, NoFragmentClaimsMoreThanItHas) {
  EXPECT_FALSE(alice->Allocate(kLargestSend + 1));
  EXPECT_FALSE(alice->Prepare(kLargestSend + 1, {}));
  EXPECT_EQ(alice->WhyNoFragment(kLargestSend + 1).code(), StatusCode::kUnimplemented);
  Fragment fragment = alice->Allocate(kEagerLimit);
  EXPECT_FALSE(fragment.Resize(kEagerLimit + 1));
  EXPECT_TRUE(fragment.Resize(3));
  EXPECT_EQ(fragment.size(), 3U);
}

TEST_F(Messages, OfEverySizeArriveWhole) {
  for (size_t power = 1; power <= kLargestSend; power *= 2) {
    // A packet's headers take up to about a hundred bytes.
    for (const size_t less : {0U, 1U, 47U, 48U, 49U, 56U, 64U, 65U, 100U}) {
      if (less > power) continue;
      const size_t size = power - less;
      Must(alice->Send(to_bob, kTag, Filled(size, size), {}, {.priority = less % 2 == 0}));
      const std::vector<std::byte> message = Next();
      ASSERT_EQ(message.size(), size);
      ASSERT_TRUE(size == 0 || Holds(message, size)) << size;
    }
  }
}

TEST_F(Messages, PrepareBorrowsWhatFitsTheEagerLimitAndCopiesTheRest) {
  constexpr size_t kRoom = 24;
  std::vector<std::byte> data(2 * kLargestSend);
  Fill(data, 1);
  for (const size_t size : {size_t{1}, kEagerLimit - kRoom, kEagerLimit - kRoom + 1, data.size()}) {
    Fragment fragment = alice->Prepare(kRoom, std::span(data).first(size));
    const size_t taken = std::min(size, kLargestSend - kRoom);
    EXPECT_EQ(fragment.size(), kRoom + taken);
    EXPECT_EQ(fragment.borrowed().data() == data.data(), kRoom + size <= kEagerLimit);
    Fill(fragment.bytes().first(kRoom), 2);
    Must(alice->Send(to_bob, kTag, std::move(fragment)));
    const std::vector<std::byte> message = Next();
    ASSERT_EQ(message.size(), kRoom + taken);
    EXPECT_TRUE(Holds(std::span(message).first(kRoom), 2));
    EXPECT_TRUE(Holds(std::span(message).subspan(kRoom), 1));
  }
}

TEST_F(Messages, AQueuedSendCallsBackAndOneThatIsDoneOnlyIfAsked) {
  const Fragment kept = Filled(100, 1);
  Ending& queued = Expect();
  Ending& done = Expect();
  Ending& asked = Expect();
  EXPECT_EQ(Must(alice->Send(to_bob, kTag, kept, queued.callback())), Outcome::kQueued);
  Must(queued.Await(*alice));
  EXPECT_EQ(queued.peer, &to_bob);
  EXPECT_EQ(Must(alice->Send(to_bob, kTag, kept, done.callback())), Outcome::kDone);
  EXPECT_EQ(Must(alice->Send(to_bob, kTag, kept, asked.callback(), {.always_call_back = true})),
            Outcome::kDone);
  EXPECT_FALSE(asked.came());
  EXPECT_EQ(alice->Progress(), 1U);
  EXPECT_TRUE(asked.came());
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(Holds(Next(), 1));
  alice->Close();
  EXPECT_FALSE(done.came());
}

TEST_F(Messages, ABusyReceiverHoldsSendsBackAndNoneOvertakes) {
  Connect();
  constexpr size_t kCount = 64;
  const auto size_of = [](size_t i) { return i % 2 == 0 ? kLargestSend : 8; };
  Outcome last = Outcome::kDone;
  for (size_t i = 0; i < kCount; ++i) last = Must(alice->Send(to_bob, kTag, Filled(size_of(i), i)));
  EXPECT_EQ(last, Outcome::kQueued);
  EXPECT_EQ(Must(alice->SendImmediate(to_bob, kTag, {}, {})), Outcome::kBusy);
  EXPECT_LT(Supply(kLargestSend), 128U);
  for (size_t i = 0; i < kCount; ++i) {
    const std::vector<std::byte> message = Next();
    ASSERT_EQ(message.size(), size_of(i));
    ASSERT_TRUE(Holds(message, i));
  }
  EXPECT_EQ(Supply(kLargestSend), 128U);
}

TEST_F(Messages, SendImmediateCopiesAtOnceOrSendsNothing) {
  std::vector<std::byte> bytes(kLargestSend + 1);
  const auto send = [&](size_t header, size_t payload, Fragment* instead = nullptr) {
    Fill(bytes, header);
    auto outcome = alice->SendImmediate(to_bob, kTag, std::span(bytes).first(header),
                                        std::span(bytes).subspan(header, payload), {}, instead);
    seeded::Poison(bytes, {});
    return outcome;
  };
  Fragment instead;
  EXPECT_EQ(Must(send(1, 30, &instead)), Outcome::kBusy);
  EXPECT_EQ(instead.size(), 31U);
  EXPECT_EQ(Insist(*alice, [&] { return send(2, 0); }), Outcome::kDone);
  EXPECT_EQ(Must(send(3, kEagerLimit - 2, &instead)), Outcome::kBusy);
  EXPECT_EQ(instead.size(), kEagerLimit + 1);
  EXPECT_EQ(CodeOf(send(4, kLargestSend - 3)), StatusCode::kUnimplemented);
  EXPECT_EQ(Must(send(5, kEagerLimit - 5)), Outcome::kDone);
  for (const auto [name, size] : {std::pair<size_t, size_t>(2, 2), {5, kEagerLimit}}) {
    const std::vector<std::byte> message = Next();
    EXPECT_EQ(message.size(), size);
    EXPECT_TRUE(Holds(message, name));
  }
}

TEST_F(Messages, ABadTagOrFragmentIsRefusedAndAMessageWithoutAHandlerIsDropped) {
  EXPECT_EQ(bob->SetHandler(kTags, {}).code(), StatusCode::kInvalidArgument);
  EXPECT_EQ(CodeOf(alice->Send(to_bob, kTags, alice->Allocate(1))), StatusCode::kInvalidArgument);
  EXPECT_EQ(CodeOf(alice->SendImmediate(to_bob, kTags, {}, {})), StatusCode::kInvalidArgument);
  EXPECT_EQ(CodeOf(alice->Send(to_bob, kTag, Fragment())), StatusCode::kInvalidArgument);
  Must(alice->Send(to_bob, 7, alice->Allocate(1)));
  Connect();
  EXPECT_THAT(site.TakeWarnings(), testing::ElementsAre(HasSubstr("tag 7, which has no handler")));
}

TEST_F(Messages, AHandlerMaySendAndIsNotReentered) {
  struct Player {
    Transport& transport;
    int hits = 0;
    bool inside = false;
  };
  const auto hit = [](void* context, Peer* from, Tag tag, std::span<std::byte> ball) {
    Player& player = *static_cast<Player*>(context);
    EXPECT_FALSE(std::exchange(player.inside, true));
    ++player.hits;
    if (!ball.empty())
      Must(player.transport.Send(*from, tag, player.transport.Allocate(ball.size() - 1)));
    player.inside = false;
  };
  Player her{*alice};
  Player him{*bob};
  Must(alice->SetHandler(0, {hit, &her}));
  Must(bob->SetHandler(0, {hit, &him}));
  Add(*bob, alice->card());
  for (int i = 0; i < 4; ++i) Must(alice->Send(to_bob, 0, alice->Allocate(99)));
  Until([&] { return her.hits == 200; });
  EXPECT_EQ(him.hits, 200);
}

}  // namespace
}  // namespace weft::onesided
