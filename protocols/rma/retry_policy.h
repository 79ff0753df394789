#pragma once

#include <algorithm>
#include <cstdint>

#include "core/clock.h"

namespace weft {

// Decides when to stop retrying transfers to a peer that answers probes: when one transfer keeps
// failing, or when all do. The second rule is needed because behind a long backlog each transfer is
// retried only rarely.
class RetryPolicy {
 public:
  // Advances when the peer reports a failed write, so that stripes that failed together count as
  // one failure.
  enum class Generation : uint32_t {};

  // The retry state of one transfer.
  struct Attempts {
    // Call it for the first unconfirmed stripe of each attempt.
    void OnUnconfirmed(Generation posted_in, Instant assigned_at, Instant now) {
      if (failed == 0) first_unconfirmed_at = now;
      generation = posted_in;
      started_at = assigned_at;
    }

    uint16_t failed = 0;
    Generation generation{};
    Instant started_at;
    Instant first_unconfirmed_at;
  };

  Generation generation() const { return generation_; }
  void OnDelivered() { failed_generations_ = 0; }

  // Counts an attempt that the peer has reported as failed. Returns true once failures have lasted
  // `timeout`, with at least kMinFailures in a row. A `timeout` of 0 means none.
  bool Exhausted(Attempts& attempts, Duration timeout, Instant now) {
    attempts.failed = std::min<uint16_t>(attempts.failed + 1, kMinFailures);
    if (attempts.started_at - last_failed_ > std::min(kMaxFailureGap, timeout))
      failed_generations_ = 0;
    if (attempts.generation == generation_) {
      generation_ = Generation{static_cast<uint32_t>(generation_) + 1};
      if (failed_generations_ == 0) first_failed_ = now;
      failed_generations_ = std::min<uint16_t>(failed_generations_ + 1, kMinFailures);
      last_failed_ = now;
    }
    const auto too_long = [&](uint16_t failures, Instant since) {
      return timeout != Duration::zero() && failures == kMinFailures && now - since >= timeout;
    };
    return too_long(attempts.failed, attempts.first_unconfirmed_at) ||
           too_long(failed_generations_, first_failed_);
  }

 private:
  // The timeout alone is not enough, as a single attempt may outlast an outage.
  static constexpr uint16_t kMinFailures = 3;
  // A failure after this long without an attempt belongs to a new fault, and restarts the count.
  static constexpr Duration kMaxFailureGap = std::chrono::seconds(10);

  Generation generation_{};
  // Generations that have failed since a stripe was last delivered.
  uint16_t failed_generations_ = 0;
  Instant first_failed_;
  Instant last_failed_;
};

}  // namespace weft
