#include "cli/perf/runner.h"

#include <csignal>
#include <cstring>
#include <thread>

namespace weft::perf {

using driver::BootstrapSocket;
using driver::ChildProcess;

namespace {

// Long enough that polling does not disturb a measurement.
constexpr Duration kPollInterval = std::chrono::milliseconds(50);

}  // namespace

void AwaitPeerExit(const BootstrapSocket& other_side) {
  const Instant start = Clock::now();
  while (!other_side.peer_closed() && Clock::now() - start < ChildProcess::kExitGracePeriod) {
    std::this_thread::sleep_for(kPollInterval);
  }
}

absl::StatusOr<Runner> Runner::Start(Body body, Duration timeout) {
  WEFT_ASSIGN_OR_RETURN(MappedPages result,
                        MappedPages::Map(sizeof(double), MappedPages::Sharing::kShared));
  WEFT_ASSIGN_OR_RETURN(auto control, BootstrapSocket::CreatePair(timeout));
  BootstrapSocket& child_control = control.second;
  const auto run = [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(child_control.Read<char>().status());
    WEFT_ASSIGN_OR_RETURN(const double measured,
                          body([&child_control] { return child_control.Barrier(); }));
    std::memcpy(result.bytes().data(), &measured, sizeof(measured));
    return absl::OkStatus();
  };
  WEFT_ASSIGN_OR_RETURN(ChildProcess child, ChildProcess::Fork(run));
  return Runner(std::move(result), std::move(control.first), std::move(child), timeout);
}

absl::StatusOr<std::optional<double>> Runner::RunSlice(const BootstrapSocket& other_side) {
  const Instant start = Clock::now();
  child_.Signal(SIGCONT);
  // If the child has died, the read below detects that.
  control_.Write('t').IgnoreError();
  for (bool ended = false; !ended;) {
    ended = control_.WaitReadable(kPollInterval);
    if (!ended && other_side.peer_closed()) {
      control_.WaitReadable(ChildProcess::kExitGracePeriod);
      return absl::UnavailableError("the other side has gone; its output says why");
    }
    if (elapsed_ + (Clock::now() - start) > timeout_) {
      return absl::DeadlineExceededError(
          absl::StrCat("a process did not finish within ", FormatDuration(timeout_)));
    }
  }
  elapsed_ += Clock::now() - start;
  if (control_.Read<char>().ok()) {
    child_.Signal(SIGSTOP);
    return std::nullopt;
  }
  WEFT_RETURN_IF_ERROR(child_.Await(timeout_));
  double measured = 0;
  std::memcpy(&measured, result_.bytes().data(), sizeof(measured));
  return measured;
}

}  // namespace weft::perf
