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
  // Empty if the case passed.
  std::string reason;
  // The last lines that the plugin logged or printed.
  std::vector<std::string> log;
  Duration time{};
  Facts facts{};
};

struct Pace {
  // Applies to each case separately.
  Duration time_limit;
  // The number of cases that run in parallel.
  int jobs;
};

// Runs each case in its own processes, all of which have exited on return. The results are in the
// order of `cases`. Forks, so the calling process must be single-threaded.
absl::StatusOr<std::vector<Outcome>> RunApart(std::span<const Case* const> cases,
                                              const Subject& subject, const Pace& pace,
                                              absl::FunctionRef<void(const Case&)> starting);

}  // namespace weft::check
