#pragma once

#include <algorithm>
#include <cstdint>

#include "core/clock.h"

namespace weft {

// Decides when to stop retrying transfers to a peer that answers probes: when one transfer keeps
// failing, or when all do. The second rule is needed because behind a long backlog each transfer is
// retried only rarely.
class Retries {
 public:
  // Advances when the peer reports a failed write, so that stripes that failed together count as
  // one failure.
  enum class Turn : uint32_t {};

  // The retry state of one transfer.
  struct Attempts {
    // Call it for the first unconfirmed stripe of each attempt.
    void NoteDoubt(Turn posted_in, Instant given_at, Instant now) {
      if (failed == 0) first_doubted = now;
      turn = posted_in;
      began = given_at;
    }

    uint16_t failed = 0;
    Turn turn{};
    Instant began;
    Instant first_doubted;
  };

  Turn turn() const { return turn_; }
  void OnDelivered() { failed_turns_ = 0; }

  // Counts an attempt that the peer has reported as failed. Returns true once failures have lasted
  // `timeout`, with at least kMinFailures in a row. A `timeout` of 0 means none.
  bool RunOut(Attempts& attempts, Duration limit, Instant now) {
    attempts.failed = std::min<uint16_t>(attempts.failed + 1, kLeastFailures);
    if (attempts.began - last_failed_ > std::min(kLongestLull, limit)) failed_turns_ = 0;
    if (attempts.turn == turn_) {
      turn_ = Turn{static_cast<uint32_t>(turn_) + 1};
      if (failed_turns_ == 0) first_failed_ = now;
      failed_turns_ = std::min<uint16_t>(failed_turns_ + 1, kLeastFailures);
      last_failed_ = now;
    }
    const auto too_long = [&](uint16_t failures, Instant since) {
      return limit != Duration::zero() && failures == kLeastFailures && now - since >= limit;
    };
    return too_long(attempts.failed, attempts.first_doubted) ||
           too_long(failed_turns_, first_failed_);
  }

 private:
  // The timeout alone is not enough, as a single attempt may outlast an outage.
  static constexpr uint16_t kLeastFailures = 3;
  // A failure after this long without an attempt belongs to a new fault, and restarts the count.
  static constexpr Duration kLongestLull = std::chrono::seconds(10);

  Turn turn_{};
  // Generations that have failed since a stripe was last delivered.
  uint16_t failed_turns_ = 0;
  Instant first_failed_;
  Instant last_failed_;
};

}  // namespace weft
