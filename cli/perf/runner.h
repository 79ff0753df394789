#pragma once

#include <functional>
#include <optional>

#include "cli/driver/child.h"
#include "cli/driver/line.h"
#include "core/pages.h"

namespace weft::perf {

// The process that takes one side of one measurement. It runs only in its turns: between them it is
// stopped, with all its threads, so that they cost no other measurement anything.
class Runner {
 public:
  // Ends a turn, and returns at the start of the next.
  using GiveWay = std::function<absl::Status()>;
  using Body = absl::FunctionRef<absl::StatusOr<double>(GiveWay)>;

  // Its turns may take `limit` in all.
  static absl::StatusOr<Runner> Start(Body body, Duration limit);

  // Gives the figure after the last turn. It fails soon after `other_side` has hung up.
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

// Gives the other side a few seconds to end by itself, after our process has failed.
void AwaitExplanationFrom(const driver::Line& other_side);

}  // namespace weft::perf
