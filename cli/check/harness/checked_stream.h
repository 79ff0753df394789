#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "cli/check/harness/test_comm.h"
#include "cli/driver/proxy_loop.h"

namespace weft::check {

// Describes the messages on one connection. The sender and the receiver use the same plan.
struct TrafficPlan {
  static constexpr size_t kEndless = SIZE_MAX;

  size_t buffer_size() const;

  size_t count = 1;
  // The size of the largest message.
  size_t size;
  // Maps a message's index to its size. If unset, every message has `size` bytes.
  std::function<size_t(size_t)> size_of;
  // One receive in this many is posted with `size` bytes, not its message's size. 0 means none.
  size_t max_size_recv_every = 0;
  // Requests in flight.
  size_t depth = driver::ProxyLoop::kDepth;
  // Buffer slots beyond `depth`. With them a slot stays idle for a while, so a late write shows.
  size_t idle_slots = 0;
  // Whether guard bytes surround each message. They also misalign it, as in NCCL's bootstrap.
  bool guarded = true;
  std::function<int(size_t)> tag_of;
  uint64_t seed = 0;
};

// Runs a proxy loop on one comm, and checks the payloads. Like a GPU, it overwrites a buffer as
// soon as its request is done. The receiver checks sizes, contents and guard bytes, and that
// nothing is written after completion. A failed check fails the case.
class CheckedStream {
 public:
  CheckedStream(TestComm& comm, TrafficPlan plan);

  const driver::ProxyLoop& loop() const { return loop_; }
  bool finished() const { return loop_.finished(); }

  // Fills the window, and tests the oldest request. Returns whether either made progress.
  bool Step();
  void Finish();

  // The two halves of the loop. These return the plugin's error instead of failing the case.
  absl::StatusOr<bool> TryPost();
  absl::StatusOr<bool> TestOldest();
  // The result of the latest call to the plugin.
  Result last_result() const { return last_result_; }

  // Checks the slots that no request is using. Finishing the plan does this too. Never throws.
  void ExpectIdleSlotsUntouched() const;

 private:
  size_t SizeOf(size_t message) const;
  size_t OffsetOf(size_t message) const;
  void Prepare(size_t message);
  void Verify(size_t message, size_t reported) const;
  void ExpectUntouched(size_t message) const;

  TestComm& comm_;
  TrafficPlan plan_;
  driver::ProxyLoop loop_;
  // A plugin may refuse a post many times, and its buffer is prepared only once.
  size_t prepared_ = 0;
  Result last_result_ = Result::kSuccess;
};

}  // namespace weft::check
