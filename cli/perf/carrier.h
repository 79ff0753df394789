#pragma once

#include <cstddef>
#include <span>

#include "core/pinned.h"
#include "core/status.h"

namespace weft::perf {

// One-sided access to the other side's memory, which is laid out as our own is. For one thread.
class Carrier : Pinned {
 public:
  static constexpr size_t kShortMessage = 16;

  class User {
   public:
    virtual void OnMessage(std::span<const std::byte> message) = 0;
    // The transfer's local bytes are free again. A put without a signal is also visible.
    virtual void OnDone(size_t slot) = 0;

   protected:
    ~User() = default;
  };

  struct Plan {
    User& user;
    // Its first 8 bytes are the word that signals and atomics add 1 to.
    std::span<std::byte> memory;
    // The most transfers, and the most messages, that are under way at once.
    size_t slots;
    size_t largest_message;
    bool has_atomics;
  };

  struct Transfer {
    size_t slot;
    std::span<std::byte> local;
    size_t remote_offset;
  };

  virtual ~Carrier() = default;

  // These give false if they have to be tried again, after a poll.
  virtual absl::StatusOr<bool> Put(const Transfer& transfer) = 0;
  virtual absl::StatusOr<bool> PutAndSignal(const Transfer& transfer) = 0;
  virtual absl::StatusOr<bool> Get(const Transfer& transfer) = 0;
  // The local bytes get the word's old value.
  virtual absl::StatusOr<bool> FetchAdd(const Transfer& transfer) = 0;
  // The local bytes are the message.
  virtual absl::StatusOr<bool> Send(const Transfer& transfer) = 0;
  // Copies the message out, and reports nothing.
  virtual absl::StatusOr<bool> SendShort(std::span<const std::byte> message) = 0;

  virtual absl::Status Poll() = 0;
};

}  // namespace weft::perf
