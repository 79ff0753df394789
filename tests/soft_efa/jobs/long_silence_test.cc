// A NIC stays silent until its operations time out in the device. Up to libfabric 2.4, closing
// their endpoint waits for that; before 2.2 it then crashes if their address has been removed.

#include "tests/soft_efa/jobs/cpu_lock.h"
#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

// Just beyond the device's timeout in BUILD.bazel.
constexpr Duration kLongSilence = seconds(42);

using LongSilence = OnEfa;

TEST_P(LongSilence, TrafficFailsOverInTimeAndNeverStalls) {
  auto lock = std::make_unique<CpuLock>();
  EfaJob job(2, stack().ToVariables(2));
  job.Exchange(0, 1, {.large = kMiB, .large_every = 2, .spacing = milliseconds(50)});
  const SoftNic nic = job.NicOf({1, 0});
  const uint64_t before = nic.state().bytes_moved;
  job.Await("payload on the rail", [&] { return nic.state().bytes_moved > before + 64 * kKiB; });

  nic.Silence();
  const Instant silenced = Clock::now();
  job.AwaitRail({0, 0}, 1, "is down");
  job.AwaitTraffic();
  const double failover = Seconds(job.TakeLongestPause());
  RecordProperty("seconds_to_fail_over", absl::StrCat(failover));
  EXPECT_LT(failover, kMaxFailoverSeconds);
  lock.reset();

  while (Clock::now() - silenced < kLongSilence) job.AwaitTraffic();
  nic.Restore();
  job.AwaitTraffic();
  EXPECT_LT(Seconds(job.TakeLongestPause()), kMaxFailoverSeconds);
  job.Finish();
}

// Returns the time that the abort took.
Duration AbortAMessageToSelf(const SoftNic& nic) {
  constexpr size_t kSize = 16 * kMiB;
  auto lock = std::make_unique<CpuLock>();
  auto rank = std::make_unique<TestRank>();
  auto connection = std::make_unique<Connection>(*rank, *rank, kSize);
  void* receive = connection->receiver->Post(0, kSize);
  connection->sender->Post(0, kSize);
  Eventually([&] { return connection->receiver->Test(receive) || nic.state().bytes_moved > kMiB; });
  nic.Silence();
  EXPECT_GT(nic.state().pending_operations, 0) << "the NIC went silent too late";
  lock.reset();
  const Instant start = Clock::now();
  connection.reset();
  rank.reset();
  return Clock::now() - start;
}

using AfterAnAbort = OnEfa;

TEST_P(AfterAnAbort, TheProcessSurvivesAndInitsAgain) {
  RunInChild([] {
    Export(stack().ToVariables(1));
    const SoftNic nic(getpid(), 0);
    EXPECT_LT(Seconds(AbortAMessageToSelf(nic)), kMaxAbortSeconds);
    sleep_for(kLongSilence);
    nic.Restore();
    const CpuLock lock;
    TestRank rank;
    EXPECT_TRUE(Connection(rank, rank, kMiB).TryTransfer(kMiB));
  });
}

INSTANTIATE_TEST_SUITE_P(Efa, AfterAnAbort, testing::ValuesIn(Stacks(Releases::kOldestAndNewest)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Efa, LongSilence, testing::ValuesIn(RdmaStacks(Releases::kAll)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
