#pragma once

#include <algorithm>
#include <cstdint>

#include "core/clock.h"

namespace weft {

// Decides when transfers to a peer that answers have failed for long enough: one of them again and
// again, or all of them. Behind a long backlog, no single one is repeated for a long time.
class Retries {
 public:
  // A piece that is posted in a later turn was posted after the peer had settled an earlier doubt.
  enum class Turn : uint32_t {};

  // Those of one transfer.
  struct Attempts {
    // For the first piece of an attempt that may not have arrived.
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

  // Counts an attempt that the peer has said is to be repeated. A `limit` of 0 is none.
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
  // Time alone is not enough, as a single attempt may outlast an outage.
  static constexpr uint16_t kLeastFailures = 3;
  // A failure after so long without an attempt is of another fault.
  static constexpr Duration kLongestLull = std::chrono::seconds(10);

  Turn turn_{};
  // Since a piece was last delivered.
  uint16_t failed_turns_ = 0;
  Instant first_failed_;
  Instant last_failed_;
};

}  // namespace weft
