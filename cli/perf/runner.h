#pragma once

#include <functional>
#include <optional>

#include "cli/driver/bootstrap_socket.h"
#include "cli/driver/child_process.h"
#include "core/mapped_pages.h"

namespace weft::perf {

// The process that runs one side of one measurement. Between its time slices it is stopped with
// SIGSTOP, so that its threads take no CPU time from other measurements.
class Runner {
 public:
  // Ends a time slice, and returns at the start of the next.
  using YieldFunction = std::function<absl::Status()>;
  using Body = absl::FunctionRef<absl::StatusOr<double>(YieldFunction)>;

  // `timeout` bounds the total of all time slices.
  static absl::StatusOr<Runner> Start(Body body, Duration timeout);

  // Returns the result after the last time slice. Fails soon after `other_side` is closed.
  absl::StatusOr<std::optional<double>> RunSlice(const driver::BootstrapSocket& other_side);

 private:
  Runner(MappedPages measured, driver::BootstrapSocket control, driver::ChildProcess child,
         Duration timeout)
      : result_(std::move(measured)),
        control_(std::move(control)),
        child_(std::move(child)),
        timeout_(timeout) {}

  MappedPages result_;
  driver::BootstrapSocket control_;
  driver::ChildProcess child_;
  Duration timeout_;
  Duration elapsed_{};
};

// After a local failure, waits a few seconds for the peer to print its own error and exit.
void AwaitPeerExit(const driver::BootstrapSocket& other_side);

}  // namespace weft::perf
