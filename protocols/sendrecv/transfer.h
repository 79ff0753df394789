#pragma once

#include "protocols/comm.h"

namespace weft::sendrecv {

// A request, and the provider operation that carries it.
struct Transfer : fabric::Operation, Request {
  enum class Custody : uint8_t {
    // Waiting for credit, for its turn or for a busy provider.
    kQueued,
    kProvider,
    // The same, and its completion makes a report due.
    kProviderWatched,
    kProviderAskedToCancel,
    // The same, for a message that is known not to come.
    kProviderAskedToDrop,
    // The buffer is the caller's again.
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
