#pragma once

#include "tests/outage/job_state.h"

namespace weft::test {

// One rank's end of a flow, from listen or connect on. It checks every byte that arrives, and that
// nothing touches a buffer between two of its messages.
class FlowEnd : NonMovable {
 public:
  FlowEnd(TestRank& rank, Flow& flow, bool sending);
  // Tears down in the order of NCCL's abort, with any requests still in flight.
  ~FlowEnd();

  // Makes whatever progress is possible without blocking.
  void Step();

 private:
  static constexpr uint64_t kInFlight = 4;
  // Twice kInFlight, so each slot stays idle for as long as it was in use.
  static constexpr uint64_t kSlots = 2 * kInFlight;

  Result Establish();
  Result Post();
  Result PollCompletions();
  void Check(uint64_t message, size_t size);
  void ExpectToKeepFailing();

  size_t SizeOf(uint64_t message) const;
  uint64_t SeedOf(uint64_t message) const;
  size_t OffsetOf(uint64_t message) const { return message % kSlots * flow_.traffic.large; }
  // Overwrites a message's buffer, so that a late read or write is detected.
  void Poison(uint64_t message);
  void ExpectStillPoisoned(uint64_t message) const;

  TestRank& rank_;
  Flow& flow_;
  const bool sending_;
  Flow::Side& side_;
  void* listener_ = nullptr;
  std::optional<Handle> handle_;
  std::unique_ptr<TestComm> end_;
  std::array<void*, kSlots> requests_{};
  Instant next_send_;
  std::optional<Instant> last_arrival_;
};

}  // namespace weft::test
