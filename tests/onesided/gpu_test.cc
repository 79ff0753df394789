// GPU memory of the stand-in CUDA driver. The CPU faults on it.

#include "tests/cuda/control.h"
#include "tests/onesided/transport_pair.h"

namespace weft::onesided {
namespace {

constexpr AccessFlags kAllButAtomics = kAllAccess & ~kRemoteAtomic;

class GpuMemories : public TransportPair {
 protected:
  GpuMemories() : TransportPair({{"WEFT_DISABLE_GDR", "0"}}, {0, 1}) {}

  static bool HasUnflushedWrites(const TestRegion& region) {
    return cuda::Driver().HasUnflushedWrites(region.all().bytes);
  }
};

TEST_F(GpuMemories, WorkWithHostMemoryAndEachOtherInPutsAndGets) {
  using GpuIndex = std::optional<int>;
  for (const auto& [near, far] : {std::pair<GpuIndex, GpuIndex>(0, 1), {0, {}}, {{}, 0}}) {
    TestRegion& here = MakeRegion(*alice, kMiB, kAllButAtomics, near);
    TestRegion& there = MakeRegion(*bob, kMiB, kAllButAtomics, far);
    TestRegion& word = MakeRegion(*bob, 8);
    for (const size_t size : {size_t{1}, size_t{100}, kMiB - 3}) {
      FillPattern(here.bytes().subspan(1, size), size);
      Must(RunToCompletion([&](const Callback& done) {
        return alice->Put(to_bob, here.part(1, size), there.at(3), Signal{word.at()}, done);
      }));
      EXPECT_TRUE(MatchesPattern(there.bytes().subspan(3, size), size));
      Must(Get(here.part(2, size), there.at(3)));
      EXPECT_TRUE(MatchesPattern(here.bytes().subspan(2, size), size));
    }
    EXPECT_EQ(word.word(0), 3U);
  }
}

TEST_F(GpuMemories, AreFlushedOnEveryRail) {
  TestRegion& here = MakeRegion(*alice, kMiB);
  TestRegion& there = MakeRegion(*bob, kMiB, kRemoteRead | kRemoteWrite, 0);
  Must(Put(here.all(), there.at()));
  Must(Put(here.all(), there.at()));
  EXPECT_TRUE(HasUnflushedWrites(there));
  Must(bob->FlushToGpu(*there.region()));
  EXPECT_FALSE(HasUnflushedWrites(there));
  EXPECT_EQ(bob->FlushToGpu(*MakeRegion(*bob, 8, kRemoteWrite, 0).region()).code(),
            StatusCode::kPermissionDenied);
}

TEST_F(GpuMemories, TakeAtomicsOnlyWhereANicOrAMappingAppliesThem) {
  TestRegion& plain = MakeRegion(*bob, 8, kAllButAtomics, 0);
  EXPECT_EQ(bob->gpu_atomics_status().ok(), IsCxi());
  if (!IsCxi()) {
    EXPECT_THAT(test::ErrorOf(bob->Register(plain.all().bytes, kAllAccess, GpuMemory{})),
                HasSubstr("GDRCopy"));
    return;
  }
  TestRegion& word = MakeRegion(*bob, 8, kRemoteAtomic, 0);
  word.word(0) = 4;
  uint64_t old = 0;
  Must(RunAtomic(word.at(), {.operand = 3}, AsLocal(old)));
  EXPECT_EQ(old, 4U);
  EXPECT_EQ(word.word(0), 7U);
  EXPECT_EQ(
      CodeOf(alice->PostAtomic(to_bob, word.at(), {}, MakeRegion(*alice, 8, kLocalWrite, 0).all())),
      StatusCode::kUnimplemented);
}

TEST_F(GpuMemories, AreNeverTouchedByTheTargetsCpuWhateverAKeySays) {
  TestRegion& there = MakeRegion(*bob, 8, kAllButAtomics, 0);
  TestRegion& word = MakeRegion(*bob, 8);
  Rkey key = there.key();
  key.flags &= static_cast<uint16_t>(~Rkey::kOnGpu);
  uint64_t value = 1;
  const absl::Status status = RunToCompletion([&](const Callback& done) {
    return alice->Put(to_bob, AsLocal(value), {key, key.address}, Signal{word.at()}, done);
  });
  // On cxi it is the NIC that writes.
  EXPECT_EQ(status.ok(), IsCxi());
  EXPECT_EQ(there.word(0), IsCxi() ? 1U : 0U);
  EXPECT_EQ(word.word(0), there.word(0));
  runtime.TakeWarnings();
  EXPECT_THAT(test::ErrorOf(bob->Register(word.bytes(), 0, GpuMemory{})),
              HasSubstr("not GPU memory"));
}

}  // namespace
}  // namespace weft::onesided
