#pragma once

#include <array>
#include <optional>

#include "protocols/base/comm.h"
#include "protocols/rdma/rndv_send.h"

// The state of a message in flight, on the send and the receive side.

namespace weft::rdma {

class RecvTagQueue;

// Counts a caller's buffer as in use, in its MR handle and in the worker's total.
struct BufferUse {
  BufferUse(MrHandle& mr_handle, UseCount& total) : of_mr(mr_handle.requests), of_worker(total) {}

  UseCount::Guard of_mr;
  UseCount::Guard of_worker;
};

struct SendRequest : Request {
  SendRequest(Comm& sender, const UserBuffer& user_buffer)
      : Request{sender, static_cast<uint32_t>(user_buffer.bytes.size())}, buffer(user_buffer) {}

  const UserBuffer buffer;
  uint32_t index = 0;
  MsgSeq seq{};
  // Where its eager or FIN record ends in the channel. The send completes once that much is sent.
  control::ReliableChannel::Position record_end{};
  absl::Status failure;
  // Set while the send waits for a CTS or a credit, and while it is being written.
  std::optional<BufferUse> use;
  std::optional<RndvSend> rndv;
};

// One receive, of a single buffer or a group.
struct RecvRequest : Request {
  RecvRequest(Comm& receiver, size_t count)
      : Request{receiver, 0},
        buffer_count(static_cast<uint32_t>(count)),
        unfinished_buffers(buffer_count) {}

  const uint32_t buffer_count;
  uint32_t unfinished_buffers;
  uint32_t index = 0;
  bool failure_reported = false;
  absl::Status failure;
  std::array<uint32_t, kMaxGroupSize> sizes;
};

// One buffer of a receive, until it is filled or its message can no longer arrive.
struct PostedRecv {
  PostedRecv(RecvRequest& parent, uint32_t& size_out, RecvTagQueue& tag_queue,
             const UserBuffer& buffer, UseCount& inflight_buffers)
      : receive(parent),
        received_size(size_out),
        queue(tag_queue),
        bytes(buffer.bytes),
        mr_handle(*buffer.mr_handle),
        use(mr_handle, inflight_buffers) {}

  RecvRequest& receive;
  // The size of the message, or the sum of the stripes that have landed so far.
  uint32_t& received_size;
  RecvTagQueue& queue;
  const std::span<std::byte> bytes;
  MrHandle& mr_handle;
  const BufferUse use;
  RecvId recv_id = RecvId::kNone;
  MsgSeq seq{};
  uint16_t immediates_seen = 0;
  // 0 until a stripe's immediate or a FIN gives the count.
  uint16_t immediates_expected = 0;
  control::RailSet<control::LocalRail> written_rails;
  // Once set, the peer may write to the buffer, even if this comm stops.
  bool cts_sent = false;
  // Set by a write status query. Immediates alone can then no longer complete the buffer.
  bool needs_fin = false;
};

// An eager message that arrived before its receive. The payload follows the struct in its entry.
struct UnexpectedMsg {
  explicit UnexpectedMsg(std::span<const std::byte> buffer) : size(buffer.size()) {
    std::ranges::copy(buffer, reinterpret_cast<std::byte*>(this + 1));
  }
  std::span<const std::byte> bytes() const {
    return {reinterpret_cast<const std::byte*>(this + 1), size};
  }

  const size_t size;
};

}  // namespace weft::rdma
