#pragma once

#include <array>
#include <optional>

#include "protocols/comm.h"
#include "protocols/rdma/write.h"

// What stands for a message, at either end, while it is under way.

namespace weft::rdma {

class ReceiveLane;

// One send.
struct Outgoing : Request {
  Outgoing(Comm& sender, const Message& what)
      : Request{sender, static_cast<uint32_t>(what.bytes.size())}, message(what) {}

  const Message message;
  uint32_t place = 0;
  Ordinal ordinal{};
  // The end of the record that it awaits.
  link::Channel::Position record_end{};
  absl::Status failure;
  std::optional<Write> write;
};

// One receive, of one buffer or a group.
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

// One buffer of a receive, until its message is in it or can no longer come.
struct Landing {
  Landing(Incoming& of, uint32_t& result, ReceiveLane& in, const Message& message)
      : receive(of), size(result), lane(in), bytes(message.bytes), memory(*message.registration) {}

  Incoming& receive;
  // Of the message, or of its pieces so far.
  uint32_t& size;
  ReceiveLane& lane;
  const std::span<std::byte> bytes;
  Registration& memory;
  Slot slot = Slot::kNone;
  Ordinal ordinal{};
  uint16_t immediates_seen = 0;
  // 0 until a piece or a Written has said.
  uint16_t immediates_in_all = 0;
  link::RailSet written_over = 0;
  // From then on the peer may write to it, whatever happens here.
  bool advertised = false;
  // From then on only a Written can finish it.
  bool doubted = false;
};

// A message that came before its receive. Its bytes follow it in the pool.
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
