#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "core/clock.h"
#include "core/status.h"

// The types that isend, irecv and iflush share with test.

namespace weft {

class Comm;
struct FlushRequest;

// One send or receive, from its post until the test that finds it done.
struct Request {
  enum class Outcome : uint8_t {
    kPending,
    // Done once its record has been sent. Comm::TryComplete tries to send it at once.
    kAwaitsRecord,
    kDone,
    kFailed,
  };

  bool finished() const { return outcome >= Outcome::kDone; }

  Comm& comm;
  // The bytes sent, or received once done.
  uint32_t size;
  Outcome outcome = Outcome::kPending;
  // When the request was posted, if it is timed. Otherwise, when it was first seen waiting.
  Instant since;
};

// The `request` that a post returns to NCCL, as a tagged pointer: null, a Request, a FlushRequest,
// or the size of a message that completed within its post and so needs no Request.
class RequestHandle {
 public:
  RequestHandle() = default;
  static RequestHandle For(Request& request) { return FromRaw(&request); }
  static RequestHandle For(FlushRequest& flush) {
    return RequestHandle(reinterpret_cast<uintptr_t>(&flush) | kFlush);
  }
  static RequestHandle Timed(Request& request) {
    return RequestHandle(For(request).word_ | kTimed);
  }
  static RequestHandle Done(size_t size) { return RequestHandle(size << 2 | kDone); }
  static RequestHandle FromRaw(void* raw) {
    return RequestHandle(reinterpret_cast<uintptr_t>(raw));
  }
  void* raw() const { return std::bit_cast<void*>(word_); }

  explicit operator bool() const { return word_ != 0; }
  bool done() const { return (word_ & kDone) != 0; }
  uint32_t done_size() const { return static_cast<uint32_t>(word_ >> 2); }
  Request& request() const { return *static_cast<Request*>(raw()); }
  // Only valid if not done(). Flushes and timed requests share a bit, so that the fast path needs
  // only one test.
  bool is_slow() const { return (word_ & kFlush) != 0; }
  bool is_flush() const { return (word_ & kTimed) == kFlush; }
  Request& timed_request() const { return *std::bit_cast<Request*>(word_ - kTimed); }
  FlushRequest& flush() const { return *std::bit_cast<FlushRequest*>(word_ - kFlush); }

 private:
  // kDone is not the lowest bit, as NCCL gives a request of 1 a meaning of its own.
  static constexpr uintptr_t kDone = 2;
  static constexpr uintptr_t kFlush = 4;
  static constexpr uintptr_t kTimed = kFlush | 1;
  static_assert(alignof(Request) > kTimed);

  explicit RequestHandle(uintptr_t word) : word_(word) {}

  uintptr_t word_ = 0;
};

// The output parameters of NCCL's test.
struct TestOutput {
  ResultCode Pending() const {
    done = 0;
    return ResultCode::kSuccess;
  }
  ResultCode Done(uint32_t bytes) const {
    done = 1;
    if (size != nullptr) *size = static_cast<int>(bytes);
    return ResultCode::kSuccess;
  }
  ResultCode Done(std::span<const uint32_t> group) const {
    done = 1;
    for (size_t i = 0; size != nullptr && i < group.size(); ++i)
      size[i] = static_cast<int>(group[i]);
    return ResultCode::kSuccess;
  }
  ResultCode Failed(ResultCode result) const {
    done = 1;
    return result;
  }

  int& done;
  int* size;
};

}  // namespace weft
