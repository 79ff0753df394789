#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <thread>

#include "core/pinned.h"

namespace weft::sim {

// Stops a rank in virtual time, as SIGSTOP would: a thread of its own stands still within one of the
// rank's calls, and so keeps the keeper out. The rank's NICs go on working. Meanwhile any other
// call on that rank's device would block.
class Freeze : Pinned {
 public:
  // Makes the call on that thread, and returns when it has got to its first fi_cq_read, or ended.
  // The call goes on after `length`, or else with the destructor.
  explicit Freeze(std::function<void()> call, std::optional<std::chrono::nanoseconds> length = {});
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
