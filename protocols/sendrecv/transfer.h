#pragma once

#include "protocols/comm.h"

namespace weft::sendrecv {

// A request, and the provider operation that carries it.
struct Transfer : fabric::Operation, Request {
  enum class Custody : uint8_t {
    // Waiting for credit, for its turn or for a busy provider.
    kQueued,
    kProvider,
    kProviderAskedToCancel,
    // The buffer is the caller's again.
    kReturned,
  };

  Transfer(Handler on_completion, Comm& owner, uint32_t number, std::span<std::byte> bytes,
           Registration& memory)
      : Operation(on_completion),
        Request{owner, static_cast<uint32_t>(bytes.size())},
        sequence(number),
        data(bytes.data()),
        registration(memory) {}

  bool with_provider() const {
    return custody == Custody::kProvider || custody == Custody::kProviderAskedToCancel;
  }
  fabric::Buffer buffer() const { return {{data, size}, registration.descriptor}; }

  Custody custody = Custody::kQueued;
  const uint32_t sequence;
  std::byte* const data;
  Registration& registration;
  // Why it failed, or will if it is cancelled.
  absl::Status failure;
};

}  // namespace weft::sendrecv
