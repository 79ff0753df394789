#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace weft {

// How many more messages may be sent to one peer before their receives are known to be posted. All
// comms to that peer share the credits, because a provider limits unexpected messages per peer.
class Credits {
 public:
  // Every comm to the peer reports the same grant, so only the first call counts.
  void Fund(uint32_t granted) {
    if (!std::exchange(funded_, true)) granted_ = left_ = granted;
  }

  [[nodiscard]] bool TrySpend() {
    if (left_ == 0) return false;
    --left_;
    return true;
  }
  // Never exceeds the grant, whatever the peer claims.
  void Refund(uint32_t count) { left_ += std::min(count, granted_ - left_); }

 private:
  bool funded_ = false;
  uint32_t granted_ = 0;
  uint32_t left_ = 0;
};

}  // namespace weft
