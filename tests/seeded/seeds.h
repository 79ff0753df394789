#pragma once

#include <cstdint>
#include <string>

#include "tests/seeded/plan.h"
#include "tests/sim/virtual_time.h"

// What the tests that draw jobs from seeds share.

namespace weft::seeded {

// A short step keeps the keeper's rounds, in which the threads switch at every poll, a small part.
inline constexpr sim::RunOptions kOptions = {.step = std::chrono::nanoseconds(300)};

uint64_t NumberIn(const char* variable, uint64_t otherwise);

// Each personality gets jobs of its own.
sim::Dice DiceFor(uint64_t seed);
// That of SIM_PERSONALITY.
Provider ThisProvider();

// The least that a count may come to, if it is `per_100_jobs` in the long run. A few jobs may have
// none of anything, so the replay of one seed has no floor.
uint64_t Floor(uint64_t per_100_jobs, uint64_t jobs);

}  // namespace weft::seeded
