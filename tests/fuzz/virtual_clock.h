#pragma once

#include <cstdint>

#include "core/clock.h"
#include "core/non_movable.h"

namespace weft::fuzz {

// While this object exists, its thread gets the same time and entropy in every run, and never
// sleeps. Unlike the simulator's virtual time, it leaves other threads alone, since libFuzzer
// starts one, and it fast-forwards through waits, during which nothing else would run.
class VirtualClock : NonMovable {
 public:
  VirtualClock();
  ~VirtualClock();

  // Null on other threads, and between runs.
  static VirtualClock* OfThisThread();

  Duration Read();
  void Sleep(Duration duration);
  uint64_t RandomU64();

 private:
  // Far from zero, which code may take for "never".
  Duration now_ = std::chrono::hours(1000);
  uint64_t random_counter_ = 0;
};

}  // namespace weft::fuzz
