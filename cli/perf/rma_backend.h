#pragma once

#include <cstddef>
#include <span>

#include "core/non_movable.h"
#include "core/status.h"

namespace weft::perf {

// One-sided access to the peer's memory, which has the same layout as ours. Not thread-safe.
class RmaBackend : NonMovable {
 public:
  static constexpr size_t kShortMessageSize = 16;

  class EventHandler {
   public:
    virtual void OnMessage(std::span<const std::byte> message) = 0;
    // The local buffer may be reused. A put without a signal is also visible at the target.
    virtual void OnDone(size_t slot) = 0;

   protected:
    ~EventHandler() = default;
  };

  struct Params {
    EventHandler& handler;
    // The first 8 bytes are the counter that signals and atomics increment.
    std::span<std::byte> memory;
    // The maximum number of transfers, and of messages, in flight.
    size_t slots;
    size_t max_message_size;
    bool has_atomics;
  };

  struct Transfer {
    size_t slot;
    std::span<std::byte> local;
    size_t remote_offset;
  };

  virtual ~RmaBackend() = default;

  // These return false if the caller must poll and retry.
  virtual absl::StatusOr<bool> Put(const Transfer& transfer) = 0;
  virtual absl::StatusOr<bool> PutAndSignal(const Transfer& transfer) = 0;
  virtual absl::StatusOr<bool> Get(const Transfer& transfer) = 0;
  // Stores the counter's previous value in the local buffer.
  virtual absl::StatusOr<bool> FetchAdd(const Transfer& transfer) = 0;
  // Sends the local buffer as a message.
  virtual absl::StatusOr<bool> Send(const Transfer& transfer) = 0;
  // Copies the message before returning, and does not call OnDone.
  virtual absl::StatusOr<bool> SendShort(std::span<const std::byte> message) = 0;

  virtual absl::Status Poll() = 0;
};

}  // namespace weft::perf
