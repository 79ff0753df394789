// How `weft perf` time-slices its runners, and how it summarizes their samples.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "cli/perf/report.h"
#include "cli/perf/runner.h"
#include "gmock/gmock.h"
#include "tests/support/must.h"

namespace weft::perf {
namespace {

using test::Must;
using testing::HasSubstr;

constexpr Duration kTestTimeout = std::chrono::minutes(1);

std::string TableOf(std::vector<std::vector<double>> samples) {
  return AsTable({{{Must(ParseWorkload("latency:8")), {"a", "b"}, std::move(samples)}}});
}

TEST(Report, ARatioComparesOnlyFiguresOfOneRound) {
  // The ratio of the medians would be 5.
  EXPECT_THAT(TableOf({{1, 2, 10}, {2, 10, 20}}), HasSubstr(" 2.00x"));
}

TEST(Report, ARoundWithoutABaseIsLeftOutOfTheRatio) {
  EXPECT_THAT(TableOf({{0, 2}, {1, 6}}), HasSubstr(" 3.00x"));
  EXPECT_THAT(TableOf({{0, 0}, {1, 6}}), testing::EndsWith(" -\n"));
}

TEST(Runner, WorksOnlyInItsTurnsAndIsStoppedBetweenThem) {
  const auto sides = Must(driver::BootstrapSocket::CreatePair(kTestTimeout));
  const MappedPages shared = Must(MappedPages::Map(1, MappedPages::Sharing::kShared));
  std::byte& turns = shared.bytes().front();
  const auto body = [&turns](const Runner::YieldFunction& yield) -> absl::StatusOr<double> {
    for (const int turn : {1, 2}) {
      turns = static_cast<std::byte>(turn);
      WEFT_RETURN_IF_ERROR(yield());
    }
    return 1.5;
  };
  Runner runner = Must(Runner::Start(body, kTestTimeout));
  for (const int turn : {1, 2}) {
    EXPECT_EQ(Must(runner.RunSlice(sides.first)), std::nullopt);
    siginfo_t event{};
    ASSERT_EQ(waitid(P_ALL, 0, &event, WSTOPPED), 0);
    EXPECT_EQ(event.si_status, SIGSTOP);
    EXPECT_EQ(turns, static_cast<std::byte>(turn));
  }
  EXPECT_EQ(Must(runner.RunSlice(sides.first)), 1.5);
}

TEST(Runner, ADeathInALaterTurnIsReported) {
  const auto sides = Must(driver::BootstrapSocket::CreatePair(kTestTimeout));
  const auto body = [](const Runner::YieldFunction& yield) -> absl::StatusOr<double> {
    WEFT_RETURN_IF_ERROR(yield());
    return raise(SIGKILL);
  };
  Runner runner = Must(Runner::Start(body, kTestTimeout));
  EXPECT_EQ(Must(runner.RunSlice(sides.first)), std::nullopt);
  EXPECT_THAT(runner.RunSlice(sides.first).status().message(), HasSubstr("died of signal 9"));
}

// Returns a runner that is stopped between two time slices. It writes to `notify` on SIGTERM.
Runner StartAndStopRunner(driver::BootstrapSocket& notify) {
  const auto sides = Must(driver::BootstrapSocket::CreatePair(kTestTimeout));
  const auto body = [&notify](const Runner::YieldFunction& yield) -> absl::StatusOr<double> {
    static driver::BootstrapSocket* const kNotify = &notify;
    std::signal(SIGTERM, [](int) { _exit(kNotify->Write('!').ok() ? 0 : 1); });
    WEFT_RETURN_IF_ERROR(yield());
    return 0;
  };
  Runner runner = Must(Runner::Start(body, kTestTimeout));
  Must(runner.RunSlice(sides.first));
  siginfo_t event{};
  waitid(P_ALL, 0, &event, WSTOPPED);
  return runner;
}

TEST(Runner, ThatIsStoppedMayCleanUpWhenItIsDestroyed) {
  auto notify = Must(driver::BootstrapSocket::CreatePair(kTestTimeout));
  StartAndStopRunner(notify.second);
  EXPECT_TRUE(notify.first.WaitReadable(kTestTimeout));
}

TEST(Runner, ThatIsStoppedMayCleanUpWhenItsParentDies) {
  auto notify = Must(driver::BootstrapSocket::CreatePair(kTestTimeout));
  driver::ChildProcess parent = Must(driver::ChildProcess::Fork([&notify] {
    const Runner runner = StartAndStopRunner(notify.second);
    raise(SIGKILL);
    return absl::OkStatus();
  }));
  EXPECT_THAT(parent.Await(kTestTimeout).message(), HasSubstr("died of signal 9"));
  EXPECT_TRUE(notify.first.WaitReadable(kTestTimeout));
}

}  // namespace
}  // namespace weft::perf
