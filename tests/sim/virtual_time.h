#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "tests/sim/control.h"

// Runs that replay exactly, with the shipped plugin and its progress thread.
//
// Within a run, the calling thread and the threads that it starts run one at a time, in an order
// fixed by the seed. The monotonic clock advances about a step at each reading, yield and
// fi_cq_read, and jumps when all threads sleep. Random ids come from the seed. A thread may wait by
// sleeping, polling, locking or joining; a condition variable or a blocking read would deadlock.

namespace weft::sim {

struct RunOptions {
  Faults faults;
  std::chrono::nanoseconds step = std::chrono::microseconds(1);
  // A longer run counts as a hang, and aborts the process.
  std::chrono::nanoseconds limit = std::chrono::hours(1);
};

// Resets the simulator, runs the scenario in virtual time, and returns the trace's hash. The
// scenario finalizes every rank that it starts. A violation that it does not take, or an object
// that it leaves open though it could be closed, fails the test. Any failure or crash prints how to
// replay the seed.
uint64_t RunSeed(uint64_t seed, const RunOptions& options, const std::function<void()>& scenario);

// Runs seeds 1 to `count`, and stops at the first that fails. SIM_SEEDS replaces the count.
// SIM_SEED names the first seed and, unless SIM_SEEDS is set too, the only one.
void ForEachSeed(uint64_t count, const RunOptions& options,
                 const std::function<void(uint64_t seed)>& scenario);

}  // namespace weft::sim
