// Regions, access flags and keys, and what happens to an access that is not permitted.

#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

class Access : public Pair {
 protected:
  static constexpr size_t kSize = kSmallAndLarge.back();

  Access() { Fill(here.bytes(), 1); }

  // For failures that are reported in completions. Those are also logged and kept for the next
  // flush.
  void ExpectToRecover(StatusCode first_failure) {
    EXPECT_EQ(alice->Flush().code(), first_failure);
    Must(alice->Flush(&to_bob));
    EXPECT_THAT(site.TakeWarnings(), testing::Contains(HasSubstr("one-sided access to")));
    // The simulator records a violation for each access that its NIC refuses.
    if (Simulated()) sim::Simulator().TakeViolations();
    EXPECT_TRUE(Holds(here.bytes(), 1));
    ExpectUsable();
  }

  Area& here = Make(*alice, kSize);
};

TEST_F(Access, ARegionGrantsExactlyTheRightsThatWereAskedFor) {
  Area& covering = Make(*bob, 64);
  const auto judged = [](const absl::StatusOr<Outcome>& outcome, unsigned granted) {
    return CodeOf(outcome) == (granted != 0 ? StatusCode::kOk : StatusCode::kPermissionDenied);
  };
  for (unsigned rights = 0; rights <= kAllRights; ++rights) {
    Region* region = Must(bob->Register(covering.bytes(), rights | 0x1f0));
    Region* own = Must(alice->Register(here.bytes(), rights));
    EXPECT_EQ(region->key.rights, rights);
    EXPECT_TRUE((rights & kRemoteRights) != 0 || region->key.rails == 0);
    const auto word = [&](size_t i) { return Remote{region->key, region->key.address + 8 * i}; };
    const Local mine{here.bytes().first(8), own};
    EXPECT_TRUE(judged(alice->Put(to_bob, mine, word(0)), rights & kRemoteWrite));
    EXPECT_TRUE(judged(alice->Get(to_bob, here.part(8, 8), word(1)), rights & kRemoteRead));
    EXPECT_TRUE(
        judged(alice->Apply(to_bob, word(2), {}, here.part(16, 8)), rights & kRemoteAtomic));
    EXPECT_TRUE(
        judged(alice->Put(to_bob, mine, covering.at(24), Signal{word(4)}), rights & kRemoteAtomic));
    EXPECT_TRUE(judged(alice->Get(to_bob, {here.bytes().last(8), own}, covering.at(40)),
                       rights & kLocalWrite));
    Must(alice->Flush());
    Must(bob->Deregister(region));
    Must(alice->Deregister(own));
  }
}

TEST_F(Access, TheInitiatorRefusesWhatItsKeyOrRegionDoesNotCover) {
  Area& there = Make(*bob, kSize);
  Area& word = Make(*bob, 8);
  Ending& never = Expect();
  const Callback done = never.callback();
  const auto refuses = [&](Local local, Remote remote, StatusCode code) {
    return CodeOf(alice->Put(to_bob, local, remote, done)) == code &&
           CodeOf(alice->Put(to_bob, local, remote, Signal{word.at()}, done)) == code &&
           CodeOf(alice->Get(to_bob, local, remote, done)) == code;
  };
  const Local two = here.part(0, 2);
  EXPECT_TRUE(refuses(here.all(), there.at(1), StatusCode::kOutOfRange));
  EXPECT_TRUE(refuses(two, there.at(SIZE_MAX), StatusCode::kOutOfRange));
  EXPECT_TRUE(refuses(two, {there.key(), UINT64_MAX}, StatusCode::kOutOfRange));
  EXPECT_TRUE(refuses({there.bytes(), here.region()}, there.at(), StatusCode::kOutOfRange));
  EXPECT_TRUE(refuses(there.all(), there.at(), StatusCode::kInvalidArgument));
  EXPECT_TRUE(refuses(two, here.at(), StatusCode::kInvalidArgument));
  EXPECT_TRUE(refuses(two, {Key{}, 0}, StatusCode::kInvalidArgument));
  EXPECT_EQ(CodeOf(alice->Put(to_bob, two, there.at(), Signal{word.at(8)}, done)),
            StatusCode::kOutOfRange);
  EXPECT_EQ(CodeOf(alice->Apply(to_bob, word.at(8), {.operand = 1}, {}, done)),
            StatusCode::kOutOfRange);
  Must(alice->Flush());
  ExpectUsable();
  EXPECT_FALSE(never.came());
  EXPECT_TRUE(IsZero(there.bytes()) && IsZero(word.bytes()));
}

TEST_F(Access, ANullBufferIsRefused) {
  Area& there = Make(*bob, 8);
  const Local nowhere{{static_cast<std::byte*>(nullptr), 8}, nullptr};
  EXPECT_EQ(CodeOf(alice->Put(to_bob, nowhere, there.at(0))), StatusCode::kInvalidArgument);
  ExpectUsable();
}

TEST_F(Access, AKeyIsAtMost256PlainBytes) {
  const std::span<const std::byte> packed = here.key().packed();
  EXPECT_LE(packed.size(), 256U);
  std::vector<std::byte> moved(packed.size() + 1);
  std::ranges::copy(packed, moved.begin() + 1);
  EXPECT_EQ(Must(Key::Unpack(std::span(moved).subspan(1))).address, here.key().address);
  EXPECT_FALSE(Key::Unpack(moved).ok());
  EXPECT_FALSE(Key::Unpack(packed.first(packed.size() - 1)).ok());
}

TEST_F(Access, TheTargetRefusesARightThatAKeyOnlyClaims) {
  Area& readable = Make(*bob, kSize, kRemoteRead);
  Area& writable = Make(*bob, kSize, kRemoteWrite);
  // A second registration of the same memory with more access does not widen the first.
  Must(bob->Register(readable.bytes(), kAllRights));
  Key claims_write = readable.key();
  Key claims_read = writable.key();
  claims_write.rights = claims_read.rights = kAllRights;
  const Remote unwritable{claims_write, claims_write.address};
  for (const size_t size : kSmallAndLarge) {
    EXPECT_EQ(Put(here.part(0, size), unwritable).code(), StatusCode::kPermissionDenied);
    EXPECT_EQ(Get(here.part(0, size), {claims_read, claims_read.address}).code(),
              StatusCode::kPermissionDenied);
  }
  EXPECT_EQ(Apply(unwritable, {.operand = 1}).code(), StatusCode::kPermissionDenied);
  EXPECT_TRUE(IsZero(readable.bytes()));
  ExpectToRecover(StatusCode::kPermissionDenied);
}

TEST_F(Access, TheTargetRefusesARangeThatAKeyOnlyClaims) {
  Area& memory = Make(*bob, 2 * kSize, 0);
  Key key = Must(bob->Register(memory.bytes().first(kSize), kAllRights))->key;
  key.size *= 2;
  const Remote beyond{key, key.address + kSize};
  for (const size_t size : kSmallAndLarge) {
    EXPECT_EQ(Put(here.part(0, size), {key, beyond.address - 1}).code(), StatusCode::kOutOfRange);
    EXPECT_EQ(Get(here.part(0, size), beyond).code(), StatusCode::kOutOfRange);
  }
  EXPECT_EQ(Apply(beyond, {.operand = 1}, here.part(0, 8)).code(), StatusCode::kOutOfRange);
  EXPECT_TRUE(IsZero(memory.bytes()));
  ExpectToRecover(StatusCode::kOutOfRange);
}

TEST_F(Access, AStaleKeyFailsAndChangesNoMemory) {
  Area& there = Make(*bob, kSize);
  Area& spare = Make(*alice, kSize);
  Must(Put(spare.all(), there.at()));
  Must(bob->Deregister(there.region()));
  // The same memory under a new key does not revive the old one.
  Must(bob->Register(there.bytes(), kAllRights));
  for (const size_t size : kSmallAndLarge) {
    EXPECT_THAT(Put(here.part(0, size), there.at()).message(), HasSubstr("stale"));
    EXPECT_THAT(Get(here.part(0, size), there.at()).message(), HasSubstr("stale"));
  }
  EXPECT_THAT(Apply(there.at(), {.operand = 1}, here.part(0, 8)).message(), HasSubstr("stale"));
  EXPECT_TRUE(IsZero(there.bytes()));
  ExpectToRecover(StatusCode::kFailedPrecondition);
}

TEST_F(Access, AStaleKeyDoesNotHarmThePutsAroundIt) {
  constexpr size_t kPuts = 8;
  Area& gone = Make(*bob, kSize);
  Area& there = Make(*bob, kPuts * kSize);
  Must(bob->Deregister(gone.region()));
  std::array<Ending, kPuts> endings;
  for (size_t i = 0; i < kPuts; ++i) {
    if (i == kPuts / 2) Must(alice->Put(to_bob, here.all(), gone.at()));
    Must(alice->Put(to_bob, here.all(), there.at(i * kSize), endings[i].callback()));
  }
  ExpectToRecover(StatusCode::kFailedPrecondition);
  for (size_t i = 0; i < kPuts; ++i) {
    Must(endings[i].Await(*alice));
    EXPECT_TRUE(Holds(there.bytes().subspan(i * kSize, kSize), 1));
  }
}

TEST_F(Access, AKeyEndsWithItsRegionThoughAnotherHasTheSameRange) {
  Area& there = Make(*bob, kSize);
  const Key again = Must(bob->Register(there.bytes(), kAllRights))->key;
  Must(bob->Deregister(there.region()));
  EXPECT_THAT(Put(here.all(), there.at()).message(), HasSubstr("stale"));
  EXPECT_TRUE(IsZero(there.bytes()));
  ExpectToRecover(StatusCode::kFailedPrecondition);
  Must(Put(here.all(), {again, again.address}));
  EXPECT_TRUE(Holds(there.bytes(), 1));
}

TEST_F(Access, NoBitOfAKeyFollowsFromAnEarlierOne) {
  Area& there = Make(*bob, 8);
  uint64_t in_regions = 0;
  uint64_t in_providers_keys = 0;
  for (int i = 0; i < 100; ++i) {
    const Key key = Must(bob->Register(there.bytes(), kAllRights))->key;
    in_regions |= static_cast<uint64_t>(key.region) ^ static_cast<uint64_t>(there.key().region);
    in_providers_keys |= key.doors[0].key ^ there.key().doors[0].key;
  }
  EXPECT_EQ(in_regions, UINT64_MAX);
  // An RDMA NIC chooses its own keys.
  if (test::IsSetTo("FI_PROVIDER", "tcp")) {
    EXPECT_EQ(in_providers_keys, UINT64_MAX);
  }
}

TEST_F(Access, BadRegistrationsAndDeregistrationsAreErrors) {
  EXPECT_EQ(CodeOf(alice->Register({static_cast<std::byte*>(nullptr), 8}, kAllRights)),
            StatusCode::kInvalidArgument);
  EXPECT_EQ(alice->Deregister(nullptr).code(), StatusCode::kInvalidArgument);
  EXPECT_EQ(bob->Deregister(here.region()).code(), StatusCode::kInvalidArgument);
  Must(alice->Deregister(here.region()));
  EXPECT_EQ(alice->Deregister(here.region()).code(), StatusCode::kInvalidArgument);
}

TEST_F(Access, ANicThatRefusesToRegisterGivesAnErrorAndNoRetry) {
  if (!Simulated()) GTEST_SKIP() << "only a simulated one refuses";
  sim::Simulator().SetRefusals(0, {.registrations = true});
  EXPECT_FALSE(alice->Register(here.bytes(), kRemoteRead).ok());
  // cxi needs no registration of local memory.
  EXPECT_EQ(static_cast<bool>(alice->Allocate(kLargestSend)), OnCxi());
  EXPECT_EQ(alice->WhyNoFragment(kLargestSend).ok(), OnCxi());
  sim::Simulator().SetRefusals(0, {});
  EXPECT_TRUE(alice->Allocate(kLargestSend));
}

}  // namespace
}  // namespace weft::onesided
