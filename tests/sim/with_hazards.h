#pragma once

#include <chrono>
#include <functional>
#include <initializer_list>

#include "tests/sim/endpoint_pair.h"
#include "tests/sim/virtual_time.h"

// Helpers for the tests of provider hazards.

namespace weft::sim {

struct Release {
  uint32_t major;
  uint32_t minor;
};

// Runs the scenario in virtual time on a new endpoint pair, in that release, with only these
// hazards enabled.
inline void WithHazards(std::initializer_list<Hazard> hazards, Release release,
                        const std::function<void(EndpointPair&)>& scenario,
                        const EndpointConfig& config = {}) {
  SCOPED_TRACE(testing::Message() << "release " << release.major << "." << release.minor);
  RunSeed(1, {}, [&] {
    EndpointPair pair(config);
    for (const Hazard hazard : hazards) Simulator().SetHazard(hazard, true);
    Simulator().SetRelease(release.major, release.minor);
    scenario(pair);
  });
}

// Returns the duration of `call` in whole seconds, rounded down.
inline int64_t SecondsOf(const std::function<void()>& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return (std::chrono::steady_clock::now() - start) / std::chrono::seconds(1);
}

// Takes the violations, and expects one with these words if `expected`, and otherwise none.
inline testing::AssertionResult ViolatedIf(bool expected, std::string_view words) {
  if (expected) return Violated(words);
  const std::vector<std::string> violations = Simulator().TakeViolations();
  return testing::AssertionResult(violations.empty()) << testing::PrintToString(violations);
}

}  // namespace weft::sim
