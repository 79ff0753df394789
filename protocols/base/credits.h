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
  void Init(uint32_t granted) {
    if (!std::exchange(initialized_, true)) granted_ = available_ = granted;
  }

  [[nodiscard]] bool TryConsume() {
    if (available_ == 0) return false;
    --available_;
    return true;
  }
  // Never exceeds the grant, whatever the peer claims.
  void Replenish(uint32_t count) { available_ += std::min(count, granted_ - available_); }

 private:
  bool initialized_ = false;
  uint32_t granted_ = 0;
  uint32_t available_ = 0;
};

}  // namespace weft
