#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace weft {

// How many more messages may go to one peer before their receives are known to be posted. All
// comms with that peer share them, because a provider limits unmatched messages per peer.
class Credits {
 public:
  // Each of the peer's comms names the same number, so only the first counts.
  void Fund(uint32_t granted) {
    if (!std::exchange(funded_, true)) granted_ = left_ = granted;
  }

  [[nodiscard]] bool TrySpend() {
    if (left_ == 0) return false;
    --left_;
    return true;
  }
  // Never beyond what was granted, whatever the peer says.
  void Refund(uint32_t count) { left_ += std::min(count, granted_ - left_); }

 private:
  bool funded_ = false;
  uint32_t granted_ = 0;
  uint32_t left_ = 0;
};

}  // namespace weft
