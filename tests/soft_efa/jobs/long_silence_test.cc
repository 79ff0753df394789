// One of two NICs stays silent until the device gives up the operations on it. Up to libfabric 2.4,
// closing their endpoint waits for that.

#include "tests/soft_efa/jobs/cpu_lock.h"
#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

// Just beyond the device's timeout in BUILD.bazel.
constexpr Duration kLongSilence = seconds(42);

using LongSilence = OnEfa;

TEST_P(LongSilence, TrafficMovesInTimeAndIsNeverHeldUp) {
  auto lock = std::make_unique<CpuLock>();
  EfaJob job(2, stack().Choose(2));
  job.Exchange(0, 1, {.large = kMiB, .large_every = 2, .spacing = milliseconds(50)});
  const SoftNic nic = job.NicOf({1, 0});
  const uint64_t before = nic.state().bytes_moved;
  job.Await("payload on the rail", [&] { return nic.state().bytes_moved > before + 64 * kKiB; });

  nic.Silence();
  const Instant silenced = Clock::now();
  job.AwaitRail({0, 0}, 1, "is out");
  job.AwaitTraffic();
  const double failover = Seconds(job.TakeLongestPause());
  RecordProperty("seconds_to_fail_over", absl::StrCat(failover));
  EXPECT_LT(failover, kTimeToMove);
  lock.reset();

  while (Clock::now() - silenced < kLongSilence) job.AwaitTraffic();
  nic.Restore();
  job.AwaitTraffic();
  EXPECT_LT(Seconds(job.TakeLongestPause()), kTimeToMove);
  job.Finish();
}

INSTANTIATE_TEST_SUITE_P(Efa, LongSilence, testing::ValuesIn(RdmaStacks(Releases::kAll)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
