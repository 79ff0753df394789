#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cli/check/shared_status.h"
#include "core/clock.h"

namespace weft::check {

struct CaseResult {
  const Case* test_case;
  Verdict verdict;
  // Empty if the case passed.
  std::string reason;
  // The last lines that the plugin logged or printed.
  std::vector<std::string> log;
  Duration time{};
  PluginFacts facts{};
};

struct RunLimits {
  // Applies to each case separately.
  Duration timeout;
  // The number of cases that run in parallel.
  int jobs;
};

// Runs each case in its own processes, all of which have exited on return. The results are in the
// order of `cases`. Forks, so the calling process must be single-threaded.
absl::StatusOr<std::vector<CaseResult>> RunIsolated(std::span<const Case* const> cases,
                                                    const PluginUnderTest& target,
                                                    const RunLimits& limits,
                                                    absl::FunctionRef<void(const Case&)> on_start);

}  // namespace weft::check
