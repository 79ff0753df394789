#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/clock.h"

namespace weft::telemetry {

struct Volume {
  void Add(size_t size) {
    ++messages;
    bytes += size;
  }
  void operator+=(const Volume& more) {
    messages += more.messages;
    bytes += more.bytes;
  }
  bool operator==(const Volume&) const = default;

  uint64_t messages = 0;
  uint64_t bytes = 0;
};

struct Counts {
  void operator+=(const Counts& more) {
    sent += more.sent;
    received += more.received;
    retries += more.retries;
    failovers += more.failovers;
    errors += more.errors;
    timed += more.timed;
    time += more.time;
  }
  bool operator==(const Counts&) const = default;

  Volume sent;
  Volume received;
  uint64_t retries = 0;
  uint64_t failovers = 0;
  uint64_t errors = 0;
  // The number of messages whose latency was sampled, and the sum of those latencies.
  uint64_t timed = 0;
  Duration time{};
};

struct Histogram {
  // The last bucket has no upper bound.
  static constexpr size_t kBuckets = 13;
  static constexpr Duration BoundOf(size_t bucket) {
    return std::chrono::microseconds(int64_t{4} << (2 * bucket));
  }

  void Add(Duration time) {
    const auto below = std::chrono::duration_cast<std::chrono::microseconds>(time - Duration(1));
    const size_t bits = std::bit_width(static_cast<uint64_t>(below.count()) | 1);
    ++buckets[std::min((bits - 1) / 2, kBuckets - 1)];
    sum += time;
  }
  void operator+=(const Histogram& more) {
    for (size_t i = 0; i < kBuckets; ++i) buckets[i] += more.buckets[i];
    sum += more.sum;
  }

  std::array<uint64_t, kBuckets> buckets{};
  Duration sum{};
};

enum class Awaits : uint8_t { kMessage, kReceive, kDelivery, kConnect };
inline constexpr std::array kAllAwaits = {Awaits::kMessage, Awaits::kReceive, Awaits::kDelivery,
                                          Awaits::kConnect};

constexpr std::string_view NameOf(Awaits awaits) {
  return std::array{"message", "receive", "delivery", "connect"}[static_cast<size_t>(awaits)];
}

// The number of waiting requests, and the age of the oldest.
struct Backlog {
  void operator+=(const Backlog& more) {
    requests += more.requests;
    oldest = std::max(oldest, more.oldest);
  }

  uint64_t requests = 0;
  Duration oldest{};
};

class Backlogs {
 public:
  Backlog& operator[](Awaits awaits) { return each_[static_cast<size_t>(awaits)]; }
  const Backlog& operator[](Awaits awaits) const { return each_[static_cast<size_t>(awaits)]; }
  void operator+=(const Backlogs& more) {
    for (const Awaits awaits : kAllAwaits) (*this)[awaits] += more[awaits];
  }
  Backlog total() const {
    Backlog all;
    for (const Backlog& backlog : each_) all += backlog;
    return all;
  }

 private:
  std::array<Backlog, kAllAwaits.size()> each_;
};

}  // namespace weft::telemetry
