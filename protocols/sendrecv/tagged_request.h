#pragma once

#include "protocols/base/comm.h"
#include "protocols/sendrecv/wire.h"

namespace weft::sendrecv {

// A send or receive request, together with the context of its tagged operation.
struct TaggedRequest : fabric::OpContext, Request {
  enum class OpState : uint8_t {
    // Waiting for a credit, for earlier requests, or for a busy provider.
    kQueued,
    kPosted,
    // Posted, and its completion triggers a delayed report of posted receives.
    kPostedTriggersReport,
    kCancelling,
    // Being cancelled, and the sender will not send its message, so the drain must not expect it.
    kCancellingUnsent,
    // The provider no longer holds the buffer.
    kReturned,
  };

  TaggedRequest(Handler on_completion, Comm& owner, MsgSeq number, std::span<std::byte> bytes,
                MrHandle& buffer_mr, OpState initial_state)
      : OpContext(on_completion),
        Request{owner, static_cast<uint32_t>(bytes.size())},
        state(initial_state),
        sequence(number),
        data(bytes.data()),
        mr_handle(buffer_mr),
        mr_in_use(buffer_mr.requests) {}

  bool is_posted() const { return state != OpState::kQueued && state != OpState::kReturned; }
  bool is_cancelling() const {
    return state == OpState::kCancelling || state == OpState::kCancellingUnsent;
  }
  fabric::Buffer buffer() const { return {{data, size}, mr_handle.descriptor}; }

  OpState state;
  const MsgSeq sequence;
  std::byte* const data;
  MrHandle& mr_handle;
  // Held until the state is kReturned.
  UseCount::Guard mr_in_use;
};

}  // namespace weft::sendrecv
