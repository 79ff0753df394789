// Puts, gets and flushes.

#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

using Transfers = Pair;

// Sizes around each threshold where the transfer method changes, and beyond one round of stripes.
std::vector<size_t> TransferSizes() {
  std::vector<size_t> sizes = {1, 7, 8, 193, 4097, 65537, kMiB + 3, 4 * kMiB, 9 * kMiB + 5};
  for (size_t size = kEagerLimit - 120; size <= kEagerLimit + 8; size += 8) {
    sizes.insert(sizes.end(), {size, size + 1});
  }
  return sizes;
}

TEST_F(Transfers, OfAnySizeAndAlignmentChangeJustTheirBytes) {
  constexpr size_t kMargin = 64;
  Area& here = Make(*alice, 10 * kMiB);
  Area& there = Make(*bob, 10 * kMiB);
  const auto expect_only = [](Area& area, size_t offset, size_t size) {
    EXPECT_TRUE(IsZero(area.bytes().first(offset))) << size;
    EXPECT_TRUE(Holds(area.bytes().subspan(offset, size), size)) << size;
    EXPECT_TRUE(IsZero(area.bytes().subspan(offset + size, kMargin))) << size;
    seeded::Poison(area.bytes().subspan(offset, size), {});
  };
  for (const size_t size : TransferSizes()) {
    const size_t near = size % 13;
    const size_t far = size % 11;
    Fill(here.bytes().subspan(near, size), size);
    Must(Put(here.part(near, size), there.at(far)));
    expect_only(here, near, size);
    Must(Get(here.part(far + 1, size), there.at(far)));
    expect_only(there, far, size);
    expect_only(here, far + 1, size);
  }
}

TEST_F(Transfers, OfNothingAreDoneWithoutACallback) {
  Area& there = Make(*bob, 8);
  const Region& empty = *Must(bob->Register({}, kAllRights));
  Ending& ending = Expect();
  for (const Remote remote : {there.at(8), Remote{empty.key, empty.key.address}}) {
    EXPECT_EQ(Must(alice->Put(to_bob, {}, remote, ending.callback())), Outcome::kDone);
    EXPECT_EQ(Must(alice->Get(to_bob, {}, remote, ending.callback())), Outcome::kDone);
  }
  alice->Close();
  EXPECT_FALSE(ending.came());
}

TEST_F(Transfers, UpToTheEagerLimitNeedNoLocalRegion) {
  Area& there = Make(*bob, kEagerLimit + 1);
  for (const size_t size : {size_t{1}, size_t{300}, kEagerLimit}) {
    std::vector<std::byte> out(size);
    std::vector<std::byte> back(size);
    Fill(out, size);
    Must(Put({out}, there.at(1)));
    Must(Get({back}, there.at(1)));
    EXPECT_EQ(back, out);
  }
  std::vector<std::byte> large(kEagerLimit + 1);
  EXPECT_THAT(test::ErrorOf(alice->Put(to_bob, {large}, there.at())), HasSubstr("needs a region"));
}

TEST_F(Transfers, ACallbackGetsWhatItsCallWasGiven) {
  Area& here = Make(*alice, 64);
  Ending& ending = Expect();
  Must(alice->Get(to_bob, here.part(9, 8), Make(*bob, 8).at(), ending.callback()));
  Must(ending.Await(*alice));
  EXPECT_EQ(ending.peer, &to_bob);
  EXPECT_EQ(ending.local, here.bytes().data() + 9);
  EXPECT_EQ(ending.region, here.region());
}

// Bob makes no call in this test.
TEST_F(Transfers, AFlushCoversAllThatCameBeforeAndRunsNoCallback) {
  constexpr size_t kSlot = 40 * kKiB;
  constexpr size_t kSlots = 60;
  Area& here = Make(*alice, kSlots * kSlot);
  Area& there = Make(*bob, kSlots * kSlot);
  Area& counter = Make(*bob, 8);
  const auto size_of = [](size_t i) { return kSlot >> (i % 15); };
  for (Peer* const flushed : {&to_bob, static_cast<Peer*>(nullptr)}) {
    const uint64_t name = counter.word(0);
    std::vector<Ending*> endings;
    const auto next = [&] { return endings.emplace_back(&Expect())->callback(); };
    for (size_t i = 0; i < kSlots; ++i) {
      const Local local = here.part(i * kSlot, size_of(i));
      Fill((i % 2 == 0 ? here : there).bytes().subspan(i * kSlot, size_of(i)), name + i);
      Must(i % 2 == 0 ? alice->Put(to_bob, local, there.at(i * kSlot), next())
                      : alice->Get(to_bob, local, there.at(i * kSlot), next()));
      Must(alice->Apply(to_bob, counter.at(), {.operand = 1}, {}, next()));
    }
    Must(alice->Flush(flushed));
    EXPECT_EQ(counter.word(0), name + kSlots);
    for (size_t i = 0; i < kSlots; ++i) {
      const Area& destination = i % 2 == 0 ? there : here;
      EXPECT_TRUE(Holds(destination.bytes().subspan(i * kSlot, size_of(i)), name + i));
    }
    EXPECT_TRUE(std::ranges::none_of(endings, &Ending::came));
    EXPECT_EQ(alice->Progress(), endings.size());
    EXPECT_TRUE(std::ranges::all_of(endings, &Ending::came));
  }
}

TEST_F(Transfers, BeyondTheLimitAreBusyAndHaveNoEffect) {
  const auto carol = site.Open({.most_operations = 4});
  Peer& peer = Add(*carol, bob->card());
  Area& counter = Make(*bob, 8);
  size_t accepted = 0;
  Ending& refused = Expect();
  // The progress thread may complete some operations meanwhile.
  while (Must(carol->Raise(peer, {counter.at()})) == Outcome::kQueued) ++accepted;
  EXPECT_GE(accepted, 4U);
  const bool late = Must(carol->Raise(peer, {counter.at()}, refused.callback())) != Outcome::kBusy;
  carol->Close();
  EXPECT_EQ(counter.word(0), accepted + late);
  EXPECT_EQ(refused.came(), late);
}

TEST_F(Transfers, ACallbackMayStartTheNextOperation) {
  struct Chain {
    static void Link(const Callback::Report& report) {
      Chain& chain = *static_cast<Chain*>(report.opaque[0]);
      Must(report.status);
      if (--chain.left != 0)
        Must(chain.transport.Raise(report.peer, chain.signal, {Link, {&chain}}));
    }

    Transport& transport;
    Signal signal;
    int left = 100;
  };
  Area& counter = Make(*bob, 8);
  Chain chain{*alice, {counter.at()}};
  Must(alice->Raise(to_bob, chain.signal, {Chain::Link, {&chain}}));
  Until([&] { return chain.left == 0; });
  EXPECT_EQ(counter.word(0), 100U);
}

}  // namespace
}  // namespace weft::onesided
