#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "core/check.h"
#include "core/status.h"

namespace weft::driver {

// Drives one comm as NCCL's proxy thread does: posts messages in order while the window has room,
// and tests only the oldest request. Messages are numbered from 0. Not thread-safe.
//
// The caller makes the calls, through functions that are inlined because `weft perf` times them:
//   absl::Status post(uint64_t message, void** request) sets *request, to null for a retry.
//   absl::StatusOr<bool> test(uint64_t message, void* request) returns whether the request is done.
class ProxyLoop {
 public:
  // The number of requests that NCCL usually keeps in flight per comm, and the most that it may.
  static constexpr uint64_t kDepth = 8;
  static constexpr uint64_t kMaxDepth = 32;

  explicit ProxyLoop(uint64_t count, uint64_t depth = kDepth) : count_(count), depth_(depth) {
    Check(depth <= kMaxDepth, "the window fits the array of requests");
  }

  void AddMessages(uint64_t count) { count_ += count; }

  uint64_t posted() const { return posted_; }
  uint64_t completed() const { return completed_; }
  bool can_post() const { return posted_ != count_ && posted_ - completed_ != depth_; }
  bool finished() const { return completed_ == count_; }

  // Returns whether the next message was posted.
  template <typename Post>
  absl::StatusOr<bool> TryPost(const Post& post) {
    if (!can_post()) return false;
    void*& request = requests_[posted_ % kMaxDepth];
    WEFT_RETURN_IF_ERROR(post(posted_, &request));
    if (request == nullptr) return false;
    ++posted_;
    return true;
  }

  // Returns whether a request completed.
  template <typename Test>
  absl::StatusOr<bool> TestOldest(const Test& test) {
    if (posted_ == completed_) return false;
    absl::StatusOr<bool> done = test(completed_, requests_[completed_ % kMaxDepth]);
    if (done.ok() && *done) ++completed_;
    return done;
  }

  // Posts one message if possible, or else tests the oldest. Returns whether either made progress.
  template <typename Post, typename Test>
  absl::StatusOr<bool> Step(const Post& post, const Test& test) {
    if (absl::StatusOr<bool> accepted = TryPost(post); !accepted.ok() || *accepted) return accepted;
    return TestOldest(test);
  }

 private:
  uint64_t count_;
  uint64_t depth_;
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
  std::array<void*, kMaxDepth> requests_{};
};

}  // namespace weft::driver
