// Puts, gets and flushes.

#include "tests/onesided/transport_pair.h"

namespace weft::onesided {
namespace {

using Transfers = TransportPair;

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
  TestRegion& here = MakeRegion(*alice, 10 * kMiB);
  TestRegion& there = MakeRegion(*bob, 10 * kMiB);
  const auto expect_only = [](TestRegion& region, size_t offset, size_t size) {
    EXPECT_TRUE(IsZero(region.bytes().first(offset))) << size;
    EXPECT_TRUE(MatchesPattern(region.bytes().subspan(offset, size), size)) << size;
    EXPECT_TRUE(IsZero(region.bytes().subspan(offset + size, kMargin))) << size;
    seeded::Poison(region.bytes().subspan(offset, size), {});
  };
  for (const size_t size : TransferSizes()) {
    const size_t near = size % 13;
    const size_t far = size % 11;
    FillPattern(here.bytes().subspan(near, size), size);
    Must(Put(here.part(near, size), there.at(far)));
    expect_only(here, near, size);
    Must(Get(here.part(far + 1, size), there.at(far)));
    expect_only(there, far, size);
    expect_only(here, far + 1, size);
  }
}

TEST_F(Transfers, OfNothingAreDoneWithoutACallback) {
  TestRegion& there = MakeRegion(*bob, 8);
  const Region& empty = *Must(bob->Register({}, kAllAccess));
  CompletionRecord& completion = NewCompletion();
  for (const Remote remote : {there.at(8), Remote{empty.rkey, empty.rkey.address}}) {
    EXPECT_EQ(Must(alice->Put(to_bob, {}, remote, completion.callback())), Outcome::kDone);
    EXPECT_EQ(Must(alice->Get(to_bob, {}, remote, completion.callback())), Outcome::kDone);
  }
  alice->Close();
  EXPECT_FALSE(completion.completed());
}

TEST_F(Transfers, UpToTheEagerLimitNeedNoLocalRegion) {
  TestRegion& there = MakeRegion(*bob, kEagerLimit + 1);
  for (const size_t size : {size_t{1}, size_t{300}, kEagerLimit}) {
    std::vector<std::byte> out(size);
    std::vector<std::byte> back(size);
    FillPattern(out, size);
    Must(Put({out}, there.at(1)));
    Must(Get({back}, there.at(1)));
    EXPECT_EQ(back, out);
  }
  std::vector<std::byte> large(kEagerLimit + 1);
  EXPECT_THAT(test::ErrorOf(alice->Put(to_bob, {large}, there.at())), HasSubstr("needs a region"));
}

TEST_F(Transfers, ACallbackGetsWhatItsCallWasGiven) {
  TestRegion& here = MakeRegion(*alice, 64);
  CompletionRecord& completion = NewCompletion();
  Must(alice->Get(to_bob, here.part(9, 8), MakeRegion(*bob, 8).at(), completion.callback()));
  Must(completion.Await(*alice));
  EXPECT_EQ(completion.peer, &to_bob);
  EXPECT_EQ(completion.local, here.bytes().data() + 9);
  EXPECT_EQ(completion.region, here.region());
}

// Bob makes no call in this test.
TEST_F(Transfers, AFlushCoversAllThatCameBeforeAndRunsNoCallback) {
  constexpr size_t kSlot = 40 * kKiB;
  constexpr size_t kSlots = 60;
  TestRegion& here = MakeRegion(*alice, kSlots * kSlot);
  TestRegion& there = MakeRegion(*bob, kSlots * kSlot);
  TestRegion& counter = MakeRegion(*bob, 8);
  const auto size_of = [](size_t i) { return kSlot >> (i % 15); };
  for (Peer* const flushed : {&to_bob, static_cast<Peer*>(nullptr)}) {
    const uint64_t seed = counter.word(0);
    std::vector<CompletionRecord*> completions;
    const auto next = [&] { return completions.emplace_back(&NewCompletion())->callback(); };
    for (size_t i = 0; i < kSlots; ++i) {
      const Local local = here.part(i * kSlot, size_of(i));
      FillPattern((i % 2 == 0 ? here : there).bytes().subspan(i * kSlot, size_of(i)), seed + i);
      Must(i % 2 == 0 ? alice->Put(to_bob, local, there.at(i * kSlot), next())
                      : alice->Get(to_bob, local, there.at(i * kSlot), next()));
      Must(alice->PostAtomic(to_bob, counter.at(), {.operand = 1}, {}, next()));
    }
    Must(alice->Flush(flushed));
    EXPECT_EQ(counter.word(0), seed + kSlots);
    for (size_t i = 0; i < kSlots; ++i) {
      const TestRegion& destination = i % 2 == 0 ? there : here;
      EXPECT_TRUE(MatchesPattern(destination.bytes().subspan(i * kSlot, size_of(i)), seed + i));
    }
    EXPECT_TRUE(std::ranges::none_of(completions, &CompletionRecord::completed));
    EXPECT_EQ(alice->Progress(), completions.size());
    EXPECT_TRUE(std::ranges::all_of(completions, &CompletionRecord::completed));
  }
}

TEST_F(Transfers, BeyondTheLimitAreBusyAndHaveNoEffect) {
  const auto carol = runtime.Open({.max_operations = 4});
  Peer& peer = AddPeer(*carol, bob->worker_address());
  TestRegion& counter = MakeRegion(*bob, 8);
  size_t accepted = 0;
  CompletionRecord& refused = NewCompletion();
  // The progress thread may complete some operations meanwhile.
  while (Must(carol->PostSignal(peer, {counter.at()})) == Outcome::kQueued) ++accepted;
  EXPECT_GE(accepted, 4U);
  const bool late =
      Must(carol->PostSignal(peer, {counter.at()}, refused.callback())) != Outcome::kBusy;
  carol->Close();
  EXPECT_EQ(counter.word(0), accepted + late);
  EXPECT_EQ(refused.completed(), late);
}

TEST_F(Transfers, ACallbackMayStartTheNextOperation) {
  struct Chain {
    static void PostNext(const Callback::Args& report) {
      Chain& chain = *static_cast<Chain*>(report.opaque[0]);
      Must(report.status);
      if (--chain.left != 0)
        Must(chain.transport.PostSignal(report.peer, chain.signal, {PostNext, {&chain}}));
    }

    Transport& transport;
    Signal signal;
    int left = 100;
  };
  TestRegion& counter = MakeRegion(*bob, 8);
  Chain chain{*alice, {counter.at()}};
  Must(alice->PostSignal(to_bob, chain.signal, {Chain::PostNext, {&chain}}));
  ProgressUntil([&] { return chain.left == 0; });
  EXPECT_EQ(counter.word(0), 100U);
}

}  // namespace
}  // namespace weft::onesided
