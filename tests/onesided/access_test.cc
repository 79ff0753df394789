// Regions, access flags and keys, and what happens to an access that is not permitted.

#include "tests/onesided/transport_pair.h"

namespace weft::onesided {
namespace {

class Access : public TransportPair {
 protected:
  static constexpr size_t kSize = kSmallAndLarge.back();

  Access() { FillPattern(here.bytes(), 1); }

  // For failures that are reported in completions. Those are also logged and kept for the next
  // flush.
  void ExpectToRecover(StatusCode first_failure) {
    EXPECT_EQ(alice->Flush().code(), first_failure);
    Must(alice->Flush(&to_bob));
    EXPECT_THAT(runtime.TakeWarnings(), testing::Contains(HasSubstr("one-sided access to")));
    // The simulator records a violation for each access that its NIC refuses.
    if (IsSimulated()) sim::Simulator().TakeViolations();
    EXPECT_TRUE(MatchesPattern(here.bytes(), 1));
    ExpectUsable();
  }

  TestRegion& here = MakeRegion(*alice, kSize);
};

TEST_F(Access, ARegionGrantsExactlyTheRequestedAccess) {
  TestRegion& covering = MakeRegion(*bob, 64);
  const auto matches_flags = [](const absl::StatusOr<Outcome>& outcome, unsigned granted) {
    return CodeOf(outcome) == (granted != 0 ? StatusCode::kOk : StatusCode::kPermissionDenied);
  };
  for (unsigned flags = 0; flags <= kAllAccess; ++flags) {
    Region* region = Must(bob->Register(covering.bytes(), flags | 0x1f0));
    Region* own = Must(alice->Register(here.bytes(), flags));
    EXPECT_EQ(region->rkey.access, flags);
    EXPECT_TRUE((flags & kRemoteAccess) != 0 || region->rkey.rails == 0);
    const auto word = [&](size_t i) { return Remote{region->rkey, region->rkey.address + 8 * i}; };
    const Local mine{here.bytes().first(8), own};
    EXPECT_TRUE(matches_flags(alice->Put(to_bob, mine, word(0)), flags & kRemoteWrite));
    EXPECT_TRUE(matches_flags(alice->Get(to_bob, here.part(8, 8), word(1)), flags & kRemoteRead));
    EXPECT_TRUE(matches_flags(alice->PostAtomic(to_bob, word(2), {}, here.part(16, 8)),
                              flags & kRemoteAtomic));
    EXPECT_TRUE(matches_flags(alice->Put(to_bob, mine, covering.at(24), Signal{word(4)}),
                              flags & kRemoteAtomic));
    EXPECT_TRUE(matches_flags(alice->Get(to_bob, {here.bytes().last(8), own}, covering.at(40)),
                              flags & kLocalWrite));
    Must(alice->Flush());
    Must(bob->Deregister(region));
    Must(alice->Deregister(own));
  }
}

TEST_F(Access, TheInitiatorRefusesWhatItsKeyOrRegionDoesNotCover) {
  TestRegion& there = MakeRegion(*bob, kSize);
  TestRegion& word = MakeRegion(*bob, 8);
  CompletionRecord& never = NewCompletion();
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
  EXPECT_TRUE(refuses(two, {Rkey{}, 0}, StatusCode::kInvalidArgument));
  EXPECT_EQ(CodeOf(alice->Put(to_bob, two, there.at(), Signal{word.at(8)}, done)),
            StatusCode::kOutOfRange);
  EXPECT_EQ(CodeOf(alice->PostAtomic(to_bob, word.at(8), {.operand = 1}, {}, done)),
            StatusCode::kOutOfRange);
  Must(alice->Flush());
  ExpectUsable();
  EXPECT_FALSE(never.completed());
  EXPECT_TRUE(IsZero(there.bytes()) && IsZero(word.bytes()));
}

TEST_F(Access, ANullBufferIsRefused) {
  TestRegion& there = MakeRegion(*bob, 8);
  const Local nowhere{{static_cast<std::byte*>(nullptr), 8}, nullptr};
  EXPECT_EQ(CodeOf(alice->Put(to_bob, nowhere, there.at(0))), StatusCode::kInvalidArgument);
  ExpectUsable();
}

TEST_F(Access, AKeyIsAtMost256PlainBytes) {
  const std::span<const std::byte> packed = here.key().packed();
  EXPECT_LE(packed.size(), 256U);
  std::vector<std::byte> moved(packed.size() + 1);
  std::ranges::copy(packed, moved.begin() + 1);
  EXPECT_EQ(Must(Rkey::Unpack(std::span(moved).subspan(1))).address, here.key().address);
  EXPECT_FALSE(Rkey::Unpack(moved).ok());
  EXPECT_FALSE(Rkey::Unpack(packed.first(packed.size() - 1)).ok());
}

TEST_F(Access, TheTargetRefusesAccessThatAKeyOnlyClaims) {
  TestRegion& readable = MakeRegion(*bob, kSize, kRemoteRead);
  TestRegion& writable = MakeRegion(*bob, kSize, kRemoteWrite);
  // A second registration of the same memory with more access does not widen the first.
  Must(bob->Register(readable.bytes(), kAllAccess));
  Rkey claims_write = readable.key();
  Rkey claims_read = writable.key();
  claims_write.access = claims_read.access = kAllAccess;
  const Remote unwritable{claims_write, claims_write.address};
  for (const size_t size : kSmallAndLarge) {
    EXPECT_EQ(Put(here.part(0, size), unwritable).code(), StatusCode::kPermissionDenied);
    EXPECT_EQ(Get(here.part(0, size), {claims_read, claims_read.address}).code(),
              StatusCode::kPermissionDenied);
  }
  EXPECT_EQ(RunAtomic(unwritable, {.operand = 1}).code(), StatusCode::kPermissionDenied);
  EXPECT_TRUE(IsZero(readable.bytes()));
  ExpectToRecover(StatusCode::kPermissionDenied);
}

TEST_F(Access, TheTargetRefusesARangeThatAKeyOnlyClaims) {
  TestRegion& memory = MakeRegion(*bob, 2 * kSize, 0);
  Rkey key = Must(bob->Register(memory.bytes().first(kSize), kAllAccess))->rkey;
  key.size *= 2;
  const Remote beyond{key, key.address + kSize};
  for (const size_t size : kSmallAndLarge) {
    EXPECT_EQ(Put(here.part(0, size), {key, beyond.address - 1}).code(), StatusCode::kOutOfRange);
    EXPECT_EQ(Get(here.part(0, size), beyond).code(), StatusCode::kOutOfRange);
  }
  EXPECT_EQ(RunAtomic(beyond, {.operand = 1}, here.part(0, 8)).code(), StatusCode::kOutOfRange);
  EXPECT_TRUE(IsZero(memory.bytes()));
  ExpectToRecover(StatusCode::kOutOfRange);
}

TEST_F(Access, AStaleKeyFailsAndChangesNoMemory) {
  TestRegion& there = MakeRegion(*bob, kSize);
  TestRegion& spare = MakeRegion(*alice, kSize);
  Must(Put(spare.all(), there.at()));
  Must(bob->Deregister(there.region()));
  // The same memory under a new key does not revive the old one.
  Must(bob->Register(there.bytes(), kAllAccess));
  for (const size_t size : kSmallAndLarge) {
    EXPECT_THAT(Put(here.part(0, size), there.at()).message(), HasSubstr("stale"));
    EXPECT_THAT(Get(here.part(0, size), there.at()).message(), HasSubstr("stale"));
  }
  EXPECT_THAT(RunAtomic(there.at(), {.operand = 1}, here.part(0, 8)).message(), HasSubstr("stale"));
  EXPECT_TRUE(IsZero(there.bytes()));
  ExpectToRecover(StatusCode::kFailedPrecondition);
}

TEST_F(Access, AStaleKeyDoesNotHarmThePutsAroundIt) {
  constexpr size_t kPuts = 8;
  TestRegion& gone = MakeRegion(*bob, kSize);
  TestRegion& there = MakeRegion(*bob, kPuts * kSize);
  Must(bob->Deregister(gone.region()));
  std::array<CompletionRecord, kPuts> completions;
  for (size_t i = 0; i < kPuts; ++i) {
    if (i == kPuts / 2) Must(alice->Put(to_bob, here.all(), gone.at()));
    Must(alice->Put(to_bob, here.all(), there.at(i * kSize), completions[i].callback()));
  }
  ExpectToRecover(StatusCode::kFailedPrecondition);
  for (size_t i = 0; i < kPuts; ++i) {
    Must(completions[i].Await(*alice));
    EXPECT_TRUE(MatchesPattern(there.bytes().subspan(i * kSize, kSize), 1));
  }
}

TEST_F(Access, AKeyEndsWithItsRegionThoughAnotherHasTheSameRange) {
  TestRegion& there = MakeRegion(*bob, kSize);
  const Rkey again = Must(bob->Register(there.bytes(), kAllAccess))->rkey;
  Must(bob->Deregister(there.region()));
  EXPECT_THAT(Put(here.all(), there.at()).message(), HasSubstr("stale"));
  EXPECT_TRUE(IsZero(there.bytes()));
  ExpectToRecover(StatusCode::kFailedPrecondition);
  Must(Put(here.all(), {again, again.address}));
  EXPECT_TRUE(MatchesPattern(there.bytes(), 1));
}

TEST_F(Access, NoBitOfAKeyFollowsFromAnEarlierOne) {
  TestRegion& there = MakeRegion(*bob, 8);
  uint64_t in_regions = 0;
  uint64_t in_providers_keys = 0;
  for (int i = 0; i < 100; ++i) {
    const Rkey key = Must(bob->Register(there.bytes(), kAllAccess))->rkey;
    in_regions |= static_cast<uint64_t>(key.region) ^ static_cast<uint64_t>(there.key().region);
    in_providers_keys |= key.rail_keys[0].key ^ there.key().rail_keys[0].key;
  }
  EXPECT_EQ(in_regions, UINT64_MAX);
  // An RDMA NIC chooses its own keys.
  if (test::EnvEquals("FI_PROVIDER", "tcp")) {
    EXPECT_EQ(in_providers_keys, UINT64_MAX);
  }
}

TEST_F(Access, BadRegistrationsAndDeregistrationsAreErrors) {
  EXPECT_EQ(CodeOf(alice->Register({static_cast<std::byte*>(nullptr), 8}, kAllAccess)),
            StatusCode::kInvalidArgument);
  EXPECT_EQ(alice->Deregister(nullptr).code(), StatusCode::kInvalidArgument);
  EXPECT_EQ(bob->Deregister(here.region()).code(), StatusCode::kInvalidArgument);
  Must(alice->Deregister(here.region()));
  EXPECT_EQ(alice->Deregister(here.region()).code(), StatusCode::kInvalidArgument);
}

TEST_F(Access, ANicThatRefusesToRegisterGivesAnErrorAndNoRetry) {
  if (!IsSimulated()) GTEST_SKIP() << "only a simulated one refuses";
  sim::Simulator().SetInjectedErrors(0, {.registrations = true});
  EXPECT_FALSE(alice->Register(here.bytes(), kRemoteRead).ok());
  // cxi needs no registration of local memory.
  EXPECT_EQ(static_cast<bool>(alice->Allocate(kMaxAmSize)), IsCxi());
  EXPECT_EQ(alice->AllocationError(kMaxAmSize).ok(), IsCxi());
  sim::Simulator().SetInjectedErrors(0, {});
  EXPECT_TRUE(alice->Allocate(kMaxAmSize));
}

}  // namespace
}  // namespace weft::onesided
