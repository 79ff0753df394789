#pragma once

#include <cstdint>
#include <string>

#include "tests/seeded/plan.h"
#include "tests/sim/virtual_time.h"

// Helpers for the tests that generate jobs from seeds.

namespace weft::seeded {

// A short time step limits the share of progress thread rounds, which switch threads at every poll.
inline constexpr sim::RunOptions kOptions = {.step = std::chrono::nanoseconds(300)};

uint64_t EnvNumber(const char* variable, uint64_t default_value);

// Mixes in SIM_PERSONALITY, so that each provider model gets different jobs.
sim::Rng RngFor(uint64_t seed);
// The capabilities of the provider model that SIM_PERSONALITY names.
ProviderCaps CurrentProviderCaps();

// The lower bound for a count that reaches `per_100_jobs` in the long run. It is 0 for a few jobs,
// which may have none of anything, so that replaying a single seed passes.
uint64_t MinCount(uint64_t per_100_jobs, uint64_t jobs);

}  // namespace weft::seeded
