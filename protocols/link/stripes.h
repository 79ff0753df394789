#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/clock.h"
#include "protocols/link/wire.h"

// How a message is shared out among paths.

namespace weft::link {

// LL128's flag vouches for its own 128 bytes, so those must travel together.
inline constexpr size_t kStripeAlignment = 128;

struct Load {
  // Bytes given to a path and not yet delivered.
  uint64_t backlog;
  // 0 until something has been delivered.
  double bytes_per_second;
};

// Measures how fast one path delivers while it has something to deliver.
class Gauge {
 public:
  Load load() const { return {backlog_, busy_seconds_ > 0 ? delivered_ / busy_seconds_ : 0}; }

  void OnGiven(size_t bytes, Instant now);
  void OnDelivered(size_t bytes, Instant now);
  void OnWithdrawn(size_t bytes) { backlog_ -= bytes; }

 private:
  uint64_t backlog_ = 0;
  Instant busy_since_;
  // Both fade with time.
  double delivered_ = 0;
  double busy_seconds_ = 0;
};

// Bytes for each path, such that those which get any will be done at about the same time. There is
// one piece at most for each time that `min_stripe` fits into `size`, and every piece but the last
// is a multiple of kStripeAlignment.
using Shares = std::array<size_t, kMostRails>;
Shares ShareOut(size_t size, size_t min_stripe, std::span<const Load> paths);

}  // namespace weft::link
