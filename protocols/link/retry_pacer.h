#pragma once

#include <algorithm>

#include "core/clock.h"

namespace weft::link {

// Spaces out retries of a post that the provider keeps refusing. -FI_EAGAIN is also its answer for
// a dead peer, and on tcp each retry then opens a socket. The delay is an eighth of the time since
// the first refusal, so a brief refusal costs almost nothing.
class RetryPacer {
 public:
  bool Allows(Instant now) const { return now >= next_try_; }
  bool refused() const { return next_try_ != Instant(); }
  // Reads the clock only after a refusal.
  bool AllowsNow() const { return !refused() || Allows(Clock::now()); }

  void Refused(Instant now) {
    // Nothing was refused lately, so the backoff starts over.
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
