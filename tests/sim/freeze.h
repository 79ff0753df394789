#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <thread>

#include "core/non_movable.h"
#include "tests/support/test_rank.h"

namespace weft::sim {

// Stops a rank in virtual time, as SIGSTOP would. A helper thread blocks inside one of the rank's
// calls and holds the worker's lock, which keeps the progress thread out. The rank's NICs keep
// working. Meanwhile any other call on that rank's device would block.
class Freeze : NonMovable {
 public:
  // Returns once the rank is frozen. It resumes after `length`, or else on destruction.
  explicit Freeze(test::TestRank& rank, std::optional<std::chrono::nanoseconds> length = {});
  // The same for any kind of rank. `poll` must make a call that reads the rank's CQ.
  explicit Freeze(std::function<void()> poll, std::optional<std::chrono::nanoseconds> length = {});
  ~Freeze();

  // Called by the provider before each CQ read.
  static void BlockIfRequested();

 private:
  const std::optional<std::chrono::nanoseconds> length_;
  bool frozen_ = false;
  bool thawed_ = false;
  std::thread thread_;
};

}  // namespace weft::sim
