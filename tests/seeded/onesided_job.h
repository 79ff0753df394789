#pragma once

#include "tests/seeded/plan.h"

namespace weft::seeded {

struct OpCounts {
  bool operator==(const OpCounts&) const = default;

  size_t successes = 0;
  size_t failures = 0;
  // The longest time in which no operation started or ended, though every living rank made calls.
  Duration max_wait{};
};

// Runs a plan that was made for the rdma protocol on the one-sided layer, and fails the test on any
// broken guarantee. Call it within RunSeed.
OpCounts RunOneSidedJob(const Plan& plan, sim::Rng& rng);

}  // namespace weft::seeded
