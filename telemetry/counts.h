#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/clock.h"

namespace weft::telemetry {

struct TrafficCount {
  void Add(size_t size) {
    ++messages;
    bytes += size;
  }
  void operator+=(const TrafficCount& other) {
    messages += other.messages;
    bytes += other.bytes;
  }
  bool operator==(const TrafficCount&) const = default;

  uint64_t messages = 0;
  uint64_t bytes = 0;
};

struct Counts {
  void operator+=(const Counts& other) {
    sent += other.sent;
    received += other.received;
    retries += other.retries;
    failovers += other.failovers;
    errors += other.errors;
    latency_count += other.latency_count;
    latency_sum += other.latency_sum;
  }
  bool operator==(const Counts&) const = default;

  TrafficCount sent;
  TrafficCount received;
  uint64_t retries = 0;
  uint64_t failovers = 0;
  uint64_t errors = 0;
  // The number of messages whose latency was sampled, and the sum of those latencies.
  uint64_t latency_count = 0;
  Duration latency_sum{};
};

struct Histogram {
  // The last bucket has no upper bound.
  static constexpr size_t kBuckets = 13;
  static constexpr Duration UpperBound(size_t bucket) {
    return std::chrono::microseconds(int64_t{4} << (2 * bucket));
  }

  void Add(Duration time) {
    const auto below = std::chrono::duration_cast<std::chrono::microseconds>(time - Duration(1));
    const size_t bits = std::bit_width(static_cast<uint64_t>(below.count()) | 1);
    ++buckets[std::min((bits - 1) / 2, kBuckets - 1)];
    sum += time;
  }
  void operator+=(const Histogram& other) {
    for (size_t i = 0; i < kBuckets; ++i) buckets[i] += other.buckets[i];
    sum += other.sum;
  }

  std::array<uint64_t, kBuckets> buckets{};
  Duration sum{};
};

enum class WaitReason : uint8_t { kMessage, kReceive, kDelivery, kConnect };
inline constexpr std::array kAllWaitReasons = {WaitReason::kMessage, WaitReason::kReceive,
                                               WaitReason::kDelivery, WaitReason::kConnect};

constexpr std::string_view NameOf(WaitReason reason) {
  return std::array{"message", "receive", "delivery", "connect"}[static_cast<size_t>(reason)];
}

// The number of waiting requests, and the age of the oldest.
struct Backlog {
  void operator+=(const Backlog& other) {
    requests += other.requests;
    oldest = std::max(oldest, other.oldest);
  }

  uint64_t requests = 0;
  Duration oldest{};
};

class Backlogs {
 public:
  Backlog& operator[](WaitReason reason) { return by_reason_[static_cast<size_t>(reason)]; }
  const Backlog& operator[](WaitReason reason) const {
    return by_reason_[static_cast<size_t>(reason)];
  }
  void operator+=(const Backlogs& other) {
    for (const WaitReason reason : kAllWaitReasons) (*this)[reason] += other[reason];
  }
  Backlog total() const {
    Backlog all;
    for (const Backlog& backlog : by_reason_) all += backlog;
    return all;
  }

 private:
  std::array<Backlog, kAllWaitReasons.size()> by_reason_;
};

}  // namespace weft::telemetry
