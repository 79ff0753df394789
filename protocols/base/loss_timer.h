#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "core/clock.h"

namespace weft {

// How long a message may still be missing after its sender has reported it sent.
inline constexpr Duration kMissingMessageTimeout = std::chrono::seconds(2);

// Measures how long the same message has been missing, to tell a lost message from a slow one.
class LossTimer {
 public:
  // Call it in each liveness round. `missing` identifies the missing message, if there is one; the
  // timer restarts whenever it changes.
  void Update(std::optional<uint32_t> missing, Instant now) {
    const Duration step = std::min(now - std::exchange(updated_at_, now), kMaxStep);
    age_ = std::exchange(missing_, missing) == missing && missing ? age_ + step : Duration();
  }
  Duration age() const { return age_; }

 private:
  // Caps each step, so that time in which this process was stopped does not count.
  static constexpr Duration kMaxStep = std::chrono::milliseconds(400);

  std::optional<uint32_t> missing_;
  Instant updated_at_;
  Duration age_{};
};

}  // namespace weft
