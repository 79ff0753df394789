#pragma once

#include <array>
#include <optional>

#include "protocols/comm.h"
#include "protocols/rdma/write.h"

// The state of a message in flight, on the send and the receive side.

namespace weft::rdma {

class ReceiveLane;

struct Outgoing : Request {
  Outgoing(Comm& sender, const Message& what)
      : Request{sender, static_cast<uint32_t>(what.bytes.size())}, message(what) {}

  const Message message;
  uint32_t place = 0;
  Ordinal ordinal{};
  // Where its eager or FIN record ends in the channel. The send completes once that much is sent.
  link::Channel::Position record_end{};
  absl::Status failure;
  std::optional<Write> write;
};

// One receive, of a single buffer or a group.
struct Incoming : Request {
  Incoming(Comm& receiver, size_t count)
      : Request{receiver, 0}, buffers(static_cast<uint32_t>(count)), unfinished(buffers) {}

  const uint32_t buffers;
  uint32_t unfinished;
  uint32_t place = 0;
  bool failure_reported = false;
  absl::Status failure;
  std::array<uint32_t, kLargestGroup> sizes;
};

// One buffer of a receive, until it is filled or its message can no longer arrive.
struct Landing {
  Landing(Incoming& of, uint32_t& result, ReceiveLane& in, const Message& message)
      : receive(of), size(result), lane(in), bytes(message.bytes), memory(*message.registration) {}

  Incoming& receive;
  // The size of the message, or the sum of the stripes that have landed so far.
  uint32_t& size;
  ReceiveLane& lane;
  const std::span<std::byte> bytes;
  Registration& memory;
  Slot slot = Slot::kNone;
  Ordinal ordinal{};
  uint16_t immediates_seen = 0;
  // 0 until a stripe's immediate or a FIN gives the count.
  uint16_t immediates_in_all = 0;
  link::RailSet written_over = 0;
  // Once set, the peer may write to the buffer, even if this comm stops.
  bool advertised = false;
  // Set by a write status query. Immediates alone can then no longer complete the buffer.
  bool doubted = false;
};

// An eager message that arrived before its receive. The payload follows the struct in its entry.
struct Parcel {
  explicit Parcel(std::span<const std::byte> message) : size(message.size()) {
    std::ranges::copy(message, reinterpret_cast<std::byte*>(this + 1));
  }
  std::span<const std::byte> bytes() const {
    return {reinterpret_cast<const std::byte*>(this + 1), size};
  }

  const size_t size;
};

}  // namespace weft::rdma
