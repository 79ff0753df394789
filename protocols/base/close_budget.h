#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/clock.h"
#include "core/non_movable.h"

namespace weft {

// The total time that one rank's deregistering and closing may wait for peers. An abort is many
// calls on many workers, and must end within five seconds. Any new work resets the budget.
// Thread-safe.
class CloseBudget : NonMovable {
 public:
  Duration remaining() const {
    return std::max(kTotal - Duration(spent_.load()), Duration::zero());
  }
  // Charges the time from `since` to `to`, and advances `since`. Waits that overlap are charged
  // once, provided that each calls this after every poll.
  void Spend(Instant& since, Instant to) {
    const Instant from = std::exchange(since, to);
    Instant charged = charged_until_.load();
    while (charged < to && !charged_until_.compare_exchange_weak(charged, to)) {
    }
    if (charged < to) spent_ += (to - std::max(from, charged)).count();
  }
  // The rank has abandoned requests, so the delivery of its completed sends is limited to the
  // budget too.
  void MarkAborted() { aborted_ = true; }
  bool aborted() const { return aborted_; }
  void Reset() {
    if (spent_.load() != 0) spent_ = 0;
    if (aborted_.load()) aborted_ = false;
  }

 private:
  static constexpr Duration kTotal = std::chrono::seconds(4);

  std::atomic<Duration::rep> spent_ = 0;
  std::atomic<Instant> charged_until_ = Instant();
  std::atomic<bool> aborted_ = false;
};

}  // namespace weft
