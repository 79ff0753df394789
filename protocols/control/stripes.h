#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/clock.h"
#include "protocols/control/rail_index.h"

// Splits a message into stripes across paths.

namespace weft::control {

// An LL128 flag validates the 128 bytes that it is in, so those must be in one stripe.
inline constexpr size_t kStripeAlignment = 128;

struct PathLoad {
  // Bytes assigned to the path and not yet delivered.
  uint64_t backlog;
  // 0 until something has been delivered.
  double bytes_per_second;
};

// Estimates one path's delivery rate, over the time in which it has a backlog.
class RateEstimator {
 public:
  PathLoad load() const { return {backlog_, busy_seconds_ > 0 ? delivered_ / busy_seconds_ : 0}; }

  void OnAssigned(size_t bytes, Instant now);
  void OnDelivered(size_t bytes, Instant now);
  void OnWithdrawn(size_t bytes) { backlog_ -= bytes; }

 private:
  uint64_t backlog_ = 0;
  Instant busy_since_;
  // Both decay exponentially.
  double delivered_ = 0;
  double busy_seconds_ = 0;
};

// ComputeStripes returns the bytes for each path, such that the paths that get any finish at about
// the same time. There are at most `size / min_stripe` stripes, but at least one. Every stripe
// except the last is a multiple of kStripeAlignment.
using StripeSizes = std::array<size_t, kMaxRails>;
StripeSizes ComputeStripes(size_t size, size_t min_stripe, std::span<const PathLoad> paths);

}  // namespace weft::control
