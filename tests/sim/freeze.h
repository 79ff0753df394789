#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <thread>

#include "core/pinned.h"
#include "tests/support/test_rank.h"

namespace weft::sim {

// Stops a rank in virtual time, as SIGSTOP would: a thread of its own stands still within one of
// the rank's calls, and so keeps the keeper out. The rank's NICs go on working. Meanwhile any other
// call on that rank's device would block.
class Freeze : Pinned {
 public:
  // Returns when the rank stands still. It goes on after `length`, or else with the destructor.
  explicit Freeze(test::TestRank& rank, std::optional<std::chrono::nanoseconds> length = {});
  // The same for any rank, with a call of its that polls.
  explicit Freeze(std::function<void()> poll, std::optional<std::chrono::nanoseconds> length = {});
  ~Freeze();

  // For the provider's hook.
  static void HoldThisThreadIfAsked();

 private:
  const std::optional<std::chrono::nanoseconds> length_;
  bool arrived_ = false;
  bool thawed_ = false;
  std::thread thread_;
};

}  // namespace weft::sim
