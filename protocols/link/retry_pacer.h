#pragma once

#include <algorithm>

#include "core/clock.h"

namespace weft::link {

// Spaces out posts that a provider keeps refusing. "Busy" is also its answer for a dead peer, and
// on tcp each retry then opens a socket. The pause is an eighth of the time refused so far, so a
// short refusal costs next to nothing.
class RetryPacer {
 public:
  bool Allows(Instant now) const { return now >= next_try_; }
  bool refused() const { return next_try_ != Instant(); }
  // Reads the clock only after a refusal.
  bool AllowsNow() const { return !refused() || Allows(Clock::now()); }

  void Refused(Instant now) {
    // Nothing was refused lately, so this is a new episode.
    if (now - next_try_ > 2 * kLongestPause) first_refusal_ = now;
    next_try_ = now + std::min((now - first_refusal_) / 8, kLongestPause);
  }

  void Accepted() { *this = {}; }

 private:
  static constexpr Duration kLongestPause = std::chrono::milliseconds(100);

  Instant first_refusal_;
  Instant next_try_;
};

}  // namespace weft::link
