#include <array>
#include <thread>
#include <vector>

#include "core/id_pool.h"
#include "core/lock.h"
#include "core/log.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

TEST(IdPool, ReusesAnIdOnlyAfterAllOthers) {
  IdPool pool(2);
  const IdPool::Lease kept = Must(pool.Acquire());
  std::vector<uint64_t> steps(5);
  for (uint64_t& step : steps) step = (Must(pool.Acquire()).id() - kept.id()) % 4;
  EXPECT_THAT(steps, testing::ElementsAre(1, 2, 3, 1, 2));
}

TEST(IdPool, AWideIdChangesInEveryBitAndStaysWithinItsWidth) {
  for (const size_t bits : {size_t{32}, size_t{48}, size_t{64}}) {
    IdPool pool(bits);
    const uint64_t first = Must(pool.Acquire()).id();
    uint64_t changed = 0;
    for (int i = 0; i < 100; ++i) changed |= Must(pool.Acquire()).id() ^ first;
    EXPECT_EQ(changed, UINT64_MAX >> (64 - bits));
  }
}

TEST(IdPool, RunsOutAndRecovers) {
  IdPool pool(1);
  const auto first = pool.Acquire();
  auto second = pool.Acquire();
  EXPECT_FALSE(pool.Acquire());
  second.reset();
  EXPECT_TRUE(pool.Acquire());
}

TEST(SpinLock, Excludes) {
  SpinLock lock;
  int count = 0;
  {
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 50000; ++i) {
          LockGuard guard(lock);
          ++count;
        }
      });
    }
  }
  EXPECT_EQ(count, 200000);
}

TEST(Log, AStderrWarningReachesTheSinkEachTimeAndStderrOnce) {
  Log log;
  int logged = 0;
  log.SetSink([&logged](Severity, const std::string&, Log::Location) { ++logged; });
  testing::internal::CaptureStderr();
  log.ReportFailure(absl::UnknownError("ordinary"));
  for (int i = 0; i < 2; ++i)
    log.ReportFailure(Annotate("peer", MarkForStderr(absl::UnknownError("dead"))));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "Weft: peer: dead\n");
  EXPECT_EQ(logged, 3);
}

TEST(Log, ATextThatWasOnlyLoggedStillReachesStderr) {
  Log log;
  std::vector<std::string> logged;
  log.SetSink(
      [&logged](Severity, const std::string& text, Log::Location) { logged.push_back(text); });
  testing::internal::CaptureStderr();
  log.WarnOnce("a");
  for (int i = 0; i < 2; ++i) log.WarnToStderrOnce("a");
  EXPECT_TRUE(log.IsFirstOccurrence("b"));
  log.WarnToStderr("b");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "Weft: a\nWeft: b\n");
  EXPECT_THAT(logged, testing::ElementsAre("a", "b"));
}

TEST(Log, OutsideTextCanNeitherForgeALineNorSteerATerminal) {
  Log log;
  std::vector<std::string> logged;
  log.SetSink(
      [&logged](Severity, const std::string& text, Log::Location) { logged.push_back(text); });
  const std::string name("a\nb\x1b[2J\r\0\x9b", 10);
  testing::internal::CaptureStderr();
  log.Info(name);
  log.WarnToStderr(name);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "Weft: a?b?[2J???\n");
  EXPECT_EQ(logged, std::vector<std::string>(2, "a?b?[2J???"));
}

TEST(Log, WithoutASinkOnlyWarningsAreShown) {
  Log log;
  testing::internal::CaptureStderr();
  log.Info("fine");
  log.Warn("100%s");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "Weft: 100%s\n");
}

}  // namespace
}  // namespace weft::test
