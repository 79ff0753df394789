#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cli/check/board.h"
#include "core/clock.h"

namespace weft::check {

struct Outcome {
  const Case* tried;
  Verdict verdict;
  // Empty if it passed.
  std::string reason;
  // The last lines that the plugin logged or printed.
  std::vector<std::string> log;
  Duration time{};
  Facts facts{};
};

struct Pace {
  // For each case.
  Duration time_limit;
  // How many run side by side.
  int jobs;
};

// Runs each case in processes of its own, all of which have ended when it returns. The outcomes are
// in the order of the cases. This process must have one thread.
absl::StatusOr<std::vector<Outcome>> RunApart(std::span<const Case* const> cases,
                                              const Subject& subject, const Pace& pace,
                                              absl::FunctionRef<void(const Case&)> starting);

}  // namespace weft::check
