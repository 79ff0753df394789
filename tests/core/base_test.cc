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
  const IdPool::Lease kept = Must(pool.Take());
  std::vector<uint64_t> steps(5);
  for (uint64_t& step : steps) step = (Must(pool.Take()).id() - kept.id()) % 4;
  EXPECT_THAT(steps, testing::ElementsAre(1, 2, 3, 1, 2));
}

TEST(IdPool, AWideIdChangesInEveryBitAndStaysWithinItsWidth) {
  for (const size_t bits : {size_t{32}, size_t{48}, size_t{64}}) {
    IdPool pool(bits);
    const uint64_t first = Must(pool.Take()).id();
    uint64_t changed = 0;
    for (int i = 0; i < 100; ++i) changed |= Must(pool.Take()).id() ^ first;
    EXPECT_EQ(changed, UINT64_MAX >> (64 - bits));
  }
}

TEST(IdPool, RunsOutAndRecovers) {
  IdPool pool(1);
  const auto first = pool.Take();
  auto second = pool.Take();
  EXPECT_FALSE(pool.Take());
  second.reset();
  EXPECT_TRUE(pool.Take());
}

TEST(PollingLock, Excludes) {
  PollingLock lock;
  int count = 0;
  {
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 50000; ++i) {
          Guard guard(lock);
          ++count;
        }
      });
    }
  }
  EXPECT_EQ(count, 200000);
}

TEST(Log, AnAlertReachesTheSinkEachTimeAndStderrOnce) {
  Log log;
  int heard = 0;
  log.SetSink([&heard](Severity, const std::string&, Log::Where) { ++heard; });
  testing::internal::CaptureStderr();
  log.Failure(absl::UnknownError("ordinary"));
  for (int i = 0; i < 2; ++i)
    log.Failure(Annotate("peer", MarkAlarming(absl::UnknownError("dead"))));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "Weft: peer: dead\n");
  EXPECT_EQ(heard, 3);
}

TEST(Log, OutsideTextCanNeitherForgeALineNorSteerATerminal) {
  Log log;
  std::vector<std::string> heard;
  log.SetSink([&heard](Severity, const std::string& text, Log::Where) { heard.push_back(text); });
  const std::string name("a\nb\x1b[2J\r\0\x9b", 10);
  testing::internal::CaptureStderr();
  log.Info(name);
  log.Alert(name);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "Weft: a?b?[2J???\n");
  EXPECT_EQ(heard, std::vector<std::string>(2, "a?b?[2J???"));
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
