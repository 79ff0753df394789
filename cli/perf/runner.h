#pragma once

#include <functional>
#include <optional>

#include "cli/driver/child.h"
#include "cli/driver/line.h"
#include "core/pages.h"

namespace weft::perf {

// The process that runs one side of one measurement. Between its time slices it is stopped with
// SIGSTOP, so that its threads take no CPU time from other measurements.
class Runner {
 public:
  // Ends a time slice, and returns at the start of the next.
  using GiveWay = std::function<absl::Status()>;
  using Body = absl::FunctionRef<absl::StatusOr<double>(GiveWay)>;

  // `timeout` bounds the total of all time slices.
  static absl::StatusOr<Runner> Start(Body body, Duration limit);

  // Returns the result after the last time slice. Fails soon after `other_side` is closed.
  absl::StatusOr<std::optional<double>> TakeTurn(const driver::Line& other_side);

 private:
  Runner(Pages figure, driver::Line leash, driver::Child child, Duration limit)
      : figure_(std::move(figure)),
        leash_(std::move(leash)),
        child_(std::move(child)),
        limit_(limit) {}

  Pages figure_;
  driver::Line leash_;
  driver::Child child_;
  Duration limit_;
  Duration spent_{};
};

// After a local failure, waits a few seconds for the peer to print its own error and exit.
void AwaitExplanationFrom(const driver::Line& other_side);

}  // namespace weft::perf
