// GPU memory of the stand-in CUDA driver. The CPU faults on it.

#include "tests/cuda/control.h"
#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

constexpr Rights kAllButAtomics = kAllRights & ~kRemoteAtomic;

class GpuMemories : public Pair {
 protected:
  GpuMemories() : Pair({{"WEFT_DISABLE_GDR", "0"}}, {0, 1}) {}

  static bool Unflushed(const Area& area) {
    return cuda::Driver().HasUnflushedWrites(area.all().bytes);
  }
};

TEST_F(GpuMemories, MeetHostMemoryAndEachOtherInPutsAndGets) {
  using Place = std::optional<int>;
  for (const auto& [near, far] : {std::pair<Place, Place>(0, 1), {0, {}}, {{}, 0}}) {
    Area& here = Make(*alice, kMiB, kAllButAtomics, near);
    Area& there = Make(*bob, kMiB, kAllButAtomics, far);
    Area& word = Make(*bob, 8);
    for (const size_t size : {size_t{1}, size_t{100}, kMiB - 3}) {
      Fill(here.bytes().subspan(1, size), size);
      Must(Do([&](const Callback& done) {
        return alice->Put(to_bob, here.part(1, size), there.at(3), Signal{word.at()}, done);
      }));
      EXPECT_TRUE(Holds(there.bytes().subspan(3, size), size));
      Must(Get(here.part(2, size), there.at(3)));
      EXPECT_TRUE(Holds(here.bytes().subspan(2, size), size));
    }
    EXPECT_EQ(word.word(0), 3U);
  }
}

TEST_F(GpuMemories, AreFlushedOnEveryRail) {
  Area& here = Make(*alice, kMiB);
  Area& there = Make(*bob, kMiB, kRemoteRead | kRemoteWrite, 0);
  Must(Put(here.all(), there.at()));
  Must(Put(here.all(), there.at()));
  EXPECT_TRUE(Unflushed(there));
  Must(bob->FlushToGpu(*there.region()));
  EXPECT_FALSE(Unflushed(there));
  EXPECT_EQ(bob->FlushToGpu(*Make(*bob, 8, kRemoteWrite, 0).region()).code(),
            StatusCode::kPermissionDenied);
}

TEST_F(GpuMemories, TakeAtomicsOnlyWhereANicOrAMappingAppliesThem) {
  Area& plain = Make(*bob, 8, kAllButAtomics, 0);
  EXPECT_EQ(bob->no_gpu_atomics().ok(), OnCxi());
  if (!OnCxi()) {
    EXPECT_THAT(test::ErrorOf(bob->Register(plain.all().bytes, kAllRights, GpuMemory{})),
                HasSubstr("GDRCopy"));
    return;
  }
  Area& word = Make(*bob, 8, kRemoteAtomic, 0);
  word.word(0) = 4;
  uint64_t old = 0;
  Must(Apply(word.at(), {.operand = 3}, Into(old)));
  EXPECT_EQ(old, 4U);
  EXPECT_EQ(word.word(0), 7U);
  EXPECT_EQ(CodeOf(alice->Apply(to_bob, word.at(), {}, Make(*alice, 8, kLocalWrite, 0).all())),
            StatusCode::kUnimplemented);
}

TEST_F(GpuMemories, AreNeverTouchedByTheTargetsCpuWhateverAKeySays) {
  Area& there = Make(*bob, 8, kAllButAtomics, 0);
  Area& word = Make(*bob, 8);
  Key key = there.key();
  key.traits &= static_cast<uint16_t>(~Key::kOnGpu);
  uint64_t value = 1;
  const absl::Status status = Do([&](const Callback& done) {
    return alice->Put(to_bob, Into(value), {key, key.address}, Signal{word.at()}, done);
  });
  // On cxi it is the NIC that writes.
  EXPECT_EQ(status.ok(), OnCxi());
  EXPECT_EQ(there.word(0), OnCxi() ? 1U : 0U);
  EXPECT_EQ(word.word(0), there.word(0));
  site.TakeWarnings();
  EXPECT_THAT(test::ErrorOf(bob->Register(word.bytes(), 0, GpuMemory{})),
              HasSubstr("not GPU memory"));
}

}  // namespace
}  // namespace weft::onesided
