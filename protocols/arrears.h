#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "core/clock.h"

namespace weft {

// For how long a message may lag behind the news that it has been sent.
inline constexpr Duration kLongestLag = std::chrono::seconds(2);

// Times how long one message has been missing, which tells one that is lost from one that is slow.
class Arrears {
 public:
  // At each survey: a number for what is missing, which stays the same for as long as that does.
  void Note(std::optional<uint32_t> missing, Instant now) {
    const Duration step = std::min(now - std::exchange(noted_at_, now), kLongestStep);
    age_ = std::exchange(missing_, missing) == missing && missing ? age_ + step : Duration();
  }
  Duration age() const { return age_; }

 private:
  // Time in which this process did not run does not count.
  static constexpr Duration kLongestStep = std::chrono::milliseconds(400);

  std::optional<uint32_t> missing_;
  Instant noted_at_;
  Duration age_{};
};

}  // namespace weft
