#pragma once

#include "protocols/comm.h"

namespace weft::sendrecv {

// A send or receive request, together with the context of its tagged operation.
struct Transfer : fabric::Operation, Request {
  enum class Custody : uint8_t {
    // Waiting for a credit, for earlier requests, or for a busy provider.
    kQueued,
    kProvider,
    // Posted, and its completion triggers a delayed report of posted receives.
    kProviderWatched,
    kProviderAskedToCancel,
    // Being cancelled, and the sender will not send its message, so the drain must not expect it.
    kProviderAskedToDrop,
    // The provider no longer holds the buffer.
    kReturned,
  };

  Transfer(Handler on_completion, Comm& owner, uint32_t number, std::span<std::byte> bytes,
           Registration& memory, Custody first_custody)
      : Operation(on_completion),
        Request{owner, static_cast<uint32_t>(bytes.size())},
        custody(first_custody),
        sequence(number),
        data(bytes.data()),
        registration(memory) {}

  bool with_provider() const {
    return custody != Custody::kQueued && custody != Custody::kReturned;
  }
  bool asked_back() const {
    return custody == Custody::kProviderAskedToCancel || custody == Custody::kProviderAskedToDrop;
  }
  fabric::Buffer buffer() const { return {{data, size}, registration.descriptor}; }

  Custody custody;
  const uint32_t sequence;
  std::byte* const data;
  Registration& registration;
};

}  // namespace weft::sendrecv
