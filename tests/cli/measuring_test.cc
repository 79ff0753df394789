// How `weft perf` time-slices its runners, and how it summarizes their samples.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <tuple>

#include "cli/perf/report.h"
#include "cli/perf/runner.h"
#include "gmock/gmock.h"
#include "tests/support/must.h"

namespace weft::perf {
namespace {

using test::Must;
using testing::HasSubstr;

constexpr Duration kLimit = std::chrono::minutes(1);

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
  const auto sides = Must(driver::Line::Pair(kLimit));
  const Pages shared = Must(Pages::Map(1, Pages::Sharing::kWithChildren));
  std::byte& turns = shared.bytes().front();
  const auto body = [&turns](const Runner::GiveWay& give_way) -> absl::StatusOr<double> {
    for (const int turn : {1, 2}) {
      turns = static_cast<std::byte>(turn);
      WEFT_RETURN_IF_ERROR(give_way());
    }
    return 1.5;
  };
  Runner runner = Must(Runner::Start(body, kLimit));
  for (const int turn : {1, 2}) {
    EXPECT_EQ(Must(runner.TakeTurn(sides.first)), std::nullopt);
    siginfo_t event{};
    ASSERT_EQ(waitid(P_ALL, 0, &event, WSTOPPED), 0);
    EXPECT_EQ(event.si_status, SIGSTOP);
    EXPECT_EQ(turns, static_cast<std::byte>(turn));
  }
  EXPECT_EQ(Must(runner.TakeTurn(sides.first)), 1.5);
}

TEST(Runner, ADeathInALaterTurnIsReported) {
  const auto sides = Must(driver::Line::Pair(kLimit));
  const auto body = [](const Runner::GiveWay& give_way) -> absl::StatusOr<double> {
    WEFT_RETURN_IF_ERROR(give_way());
    return raise(SIGKILL);
  };
  Runner runner = Must(Runner::Start(body, kLimit));
  EXPECT_EQ(Must(runner.TakeTurn(sides.first)), std::nullopt);
  EXPECT_THAT(runner.TakeTurn(sides.first).status().message(), HasSubstr("died of signal 9"));
}

// Returns a runner that is stopped between two time slices. It writes to `notify` on SIGTERM.
Runner StopOneThatTidiesUp(driver::Line& witness) {
  const auto sides = Must(driver::Line::Pair(kLimit));
  const auto body = [&witness](const Runner::GiveWay& give_way) -> absl::StatusOr<double> {
    static driver::Line* const kWitness = &witness;
    std::signal(SIGTERM, [](int) { _exit(kWitness->Write('!').ok() ? 0 : 1); });
    WEFT_RETURN_IF_ERROR(give_way());
    return 0;
  };
  Runner runner = Must(Runner::Start(body, kLimit));
  Must(runner.TakeTurn(sides.first));
  siginfo_t event{};
  waitid(P_ALL, 0, &event, WSTOPPED);
  return runner;
}

TEST(Runner, AStoppedOneMayTidyUpWhenItIsDropped) {
  auto witness = Must(driver::Line::Pair(kLimit));
  StopOneThatTidiesUp(witness.second);
  EXPECT_TRUE(witness.first.HasInputWithin(kLimit));
}

TEST(Runner, AStoppedOneMayTidyUpWhenItsParentDies) {
  auto witness = Must(driver::Line::Pair(kLimit));
  driver::Child parent = Must(driver::Child::Fork([&witness] {
    const Runner runner = StopOneThatTidiesUp(witness.second);
    raise(SIGKILL);
    return absl::OkStatus();
  }));
  EXPECT_THAT(parent.Await(kLimit).message(), HasSubstr("died of signal 9"));
  EXPECT_TRUE(witness.first.HasInputWithin(kLimit));
}

TEST(Child, OneThatIgnoresItsEndStillDoesNotOutliveItsParent) {
  auto witness = Must(driver::Line::Pair(kLimit));
  driver::Child parent = Must(driver::Child::Fork([&witness] {
    std::signal(SIGTERM, SIG_IGN);
    auto ready = Must(driver::Line::Pair(kLimit));
    const driver::Child stubborn = Must(driver::Child::Fork([&] {
      Must(ready.second.Write('r'));
      std::this_thread::sleep_for(2 * kLimit);
      return witness.second.Write('!');
    }));
    Must(ready.first.Read<char>());
    raise(SIGKILL);
    return absl::OkStatus();
  }));
  std::ignore = driver::Line(std::move(witness.second));
  EXPECT_THAT(parent.Await(kLimit).message(), HasSubstr("died of signal 9"));
  EXPECT_TRUE(witness.first.HasInputWithin(kLimit));
  EXPECT_TRUE(witness.first.hung_up());
}

}  // namespace
}  // namespace weft::perf
