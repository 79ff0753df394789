#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "protocols/sendrecv/stream.h"

namespace weft::sendrecv {

// Receives and discards the messages that still arrive for a stopped receiver. Left unmatched, they
// would hold the peer's credits and the provider's buffers for ever.
//
// It posts one receive at a time, with an exact tag: shm in 1.17 mismatches messages once a
// wildcard receive has been posted.
class Drain : fabric::Operation, Pinned {
 public:
  // No receive was posted for `first_unposted` or any later message.
  Drain(Workspace& workspace, Stream& stream, uint32_t first_unposted)
      : Operation(&OnCompletion),
        workspace_(workspace),
        stream_(stream),
        next_unposted_(first_unposted) {}

  // Add a message whose receive was cancelled, and remove one that turns out not to be sent.
  void Expect(uint32_t sequence, uint32_t size);
  void Forget(uint32_t sequence) { std::erase(cancelled_, sequence); }

  // `final_count` is the total of messages, once the sender has closed. Returns true when no more
  // can arrive and the drain has no receive posted.
  [[nodiscard]] bool Advance(std::optional<uint32_t> end);
  void CancelPosted() {
    if (state_ == State::kPosted) workspace_.endpoint.Cancel(*this);
  }

 private:
  enum class State { kIdle, kPosted, kAskedToCancel, kGivenUp };

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);
  void Post(uint32_t sequence);

  Workspace& workspace_;
  Stream& stream_;
  // Sorted by sequence number.
  std::vector<uint32_t> cancelled_;
  uint32_t largest_cancelled_ = 0;
  bool beyond_credit_ = false;
  uint32_t next_unposted_;

  State state_ = State::kIdle;
  uint32_t awaited_ = 0;
  std::shared_ptr<Bin> bin_;
};

}  // namespace weft::sendrecv
