// Failures of the metrics directory, which must not affect the job.

#include <fcntl.h>

#include <atomic>
#include <cstdio>
#include <filesystem>

#include "tests/telemetry/metrics_dir.h"

namespace weft::test {
namespace {

std::atomic<bool>& DirHangs() {
  static std::atomic<bool> hangs = false;
  return hangs;
}

TEST(OutputDir, ThatCannotBeCreatedWarnsOnceAndIsUsedOnceItCan) {
  Simulate([] {
    const MetricsDir dir;
    const std::string parent = dir.path().substr(0, dir.path().rfind('/'));
    std::ofstream(parent) << "a file in the way";
    Host alice({0});
    Host bob({2});
    EXPECT_TRUE(Connection(alice, bob, kMiB).TryTransfer(8));
    std::this_thread::sleep_for(seconds(1));
    EXPECT_THAT(TakeWarnings(), OneWarningWith(dir.path(), "Not a directory"));
    unlink(parent.c_str());
    EXPECT_EQ(dir.AwaitMetrics().Sum("device_bytes_total"), 16);
  });
}

TEST(OutputDir, ThatIsRelativeIsUnaffectedByChdir) {
  const std::string home = std::filesystem::current_path();
  Simulate([&home] {
    const MetricsDir dir;
    const std::string relative = std::filesystem::path(dir.path()).lexically_relative(home);
    const ScopedEnv setting("WEFT_METRICS_DIR", relative.c_str());
    Host alice({0});
    const Connection loop(alice, alice, kKiB);
    std::filesystem::current_path("tests");
    loop.ExpectTransfer(8);
    EXPECT_EQ(dir.AwaitMetrics().Sum("device_bytes_total"), 16);
    std::filesystem::current_path(home);
  });
}

TEST(OutputDir, ThatHangsBlocksNeitherTrafficNorLivenessAndDelaysFinalizeOnlyOnce) {
  const ScopedEnv timeout("WEFT_PEER_TIMEOUT", "2s");
  for (const Duration life : {seconds(0), seconds(11)}) {
    Simulate([life] {
      const MetricsDir dir;
      DirHangs() = true;
      const Instant start = Clock::now();
      for (const Duration wait : {life, Duration()}) {
        Host alice({0});
        Host bob({2});
        const Connection connection(alice, bob, kMiB);
        void* receive = connection.receiver->Post(0, 8);
        for (const Instant until = Clock::now() + wait; Clock::now() < until;) {
          ASSERT_FALSE(connection.receiver->Test(receive));
          std::this_thread::sleep_for(milliseconds(100));
        }
        connection.sender->Complete(connection.sender->Post(0, 8));
        connection.receiver->Complete(receive);
        if (wait != Duration()) {
          EXPECT_THAT(TakeWarnings(), OneWarningWith("WEFT_METRICS_DIR", "does not answer"));
        }
      }
      EXPECT_LT(InSeconds(Clock::now() - start - life), life == Duration() ? 1.3 : 0.3);
      EXPECT_EQ(TakeWarnings().size(), life == Duration() ? 1U : 0U);
      const TestRank later;
      DirHangs() = false;
      EXPECT_EQ(dir.AwaitMetrics().Sum("device_bytes_total"), 32);
    });
  }
}

}  // namespace
}  // namespace weft::test

// Interposes glibc's rename, for the plugin too.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int rename(const char* from, const char* to) noexcept {
  while (weft::test::DirHangs()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
