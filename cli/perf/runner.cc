#include "cli/perf/runner.h"

#include <csignal>
#include <cstring>
#include <thread>

namespace weft::perf {

using driver::Child;
using driver::Line;

namespace {

// Long enough that polling does not disturb a measurement.
constexpr Duration kBetweenLooks = std::chrono::milliseconds(50);

}  // namespace

void AwaitExplanationFrom(const Line& other_side) {
  const Instant start = Clock::now();
  while (!other_side.hung_up() && Clock::now() - start < Child::kTimeToExplain) {
    std::this_thread::sleep_for(kBetweenLooks);
  }
}

absl::StatusOr<Runner> Runner::Start(Body body, Duration limit) {
  WEFT_ASSIGN_OR_RETURN(Pages result, Pages::Map(sizeof(double), Pages::Sharing::kWithChildren));
  WEFT_ASSIGN_OR_RETURN(auto leash, Line::Pair(limit));
  Line& collar = leash.second;
  const auto run = [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(collar.Read<char>().status());
    WEFT_ASSIGN_OR_RETURN(const double figure, body([&collar] { return collar.Meet(); }));
    std::memcpy(result.bytes().data(), &figure, sizeof(figure));
    return absl::OkStatus();
  };
  WEFT_ASSIGN_OR_RETURN(Child child, Child::Fork(run));
  return Runner(std::move(result), std::move(leash.first), std::move(child), limit);
}

absl::StatusOr<std::optional<double>> Runner::TakeTurn(const Line& other_side) {
  const Instant start = Clock::now();
  kill(child_.process(), SIGCONT);
  // If the child has died, the read below detects that.
  leash_.Write('t').IgnoreError();
  for (bool over = false; !over;) {
    over = leash_.HasInputWithin(kBetweenLooks);
    if (!over && other_side.hung_up()) {
      leash_.HasInputWithin(Child::kTimeToExplain);
      return absl::UnavailableError("the other side has gone; its output says why");
    }
    if (spent_ + (Clock::now() - start) > limit_) {
      return absl::DeadlineExceededError(
          absl::StrCat("a process did not finish within ", FormatDuration(limit_)));
    }
  }
  spent_ += Clock::now() - start;
  if (leash_.Read<char>().ok()) {
    kill(child_.process(), SIGSTOP);
    return std::nullopt;
  }
  WEFT_RETURN_IF_ERROR(child_.Await(limit_));
  double figure = 0;
  std::memcpy(&figure, figure_.bytes().data(), sizeof(figure));
  return figure;
}

}  // namespace weft::perf
