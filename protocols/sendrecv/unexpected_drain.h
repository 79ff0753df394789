#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "protocols/sendrecv/comm_base.h"

namespace weft::sendrecv {

// Receives and discards the messages that still arrive for a stopped receiver. Left unmatched, they
// would hold the peer's credits and the provider's buffers for ever.
//
// It posts one receive at a time, with an exact tag: shm in 1.17 mismatches messages once a
// wildcard receive has been posted.
class UnexpectedDrain : fabric::OpContext, NonMovable {
 public:
  // No receive was posted for `first_unposted` or any later message.
  UnexpectedDrain(SharedState& shared, CommBase& comm, MsgSeq first_unposted)
      : OpContext(&OnCompletion), shared_(shared), comm_(comm), next_unposted_(first_unposted) {}

  // Add a message whose receive was cancelled, and remove one that turns out not to be sent.
  void AddCancelled(MsgSeq sequence, uint32_t size);
  void RemoveCancelled(MsgSeq sequence) { std::erase(cancelled_, sequence); }

  // `final_count` is the total of messages, once the sender has closed. Returns true when no more
  // can arrive and the drain has no receive posted.
  [[nodiscard]] bool Progress(std::optional<MsgSeq> final_count);
  void CancelPosted() {
    if (state_ == State::kPosted) shared_.endpoint.Cancel(*this);
  }

 private:
  enum class State { kIdle, kPosted, kCancelling, kStopped };

  static void OnCompletion(fabric::OpContext& context, size_t, const fabric::OpError* error);
  void Post(MsgSeq sequence);

  SharedState& shared_;
  CommBase& comm_;
  // Sorted by sequence number.
  std::vector<MsgSeq> cancelled_;
  uint32_t max_cancelled_size_ = 0;
  bool may_exceed_credit_ = false;
  MsgSeq next_unposted_;

  State state_ = State::kIdle;
  MsgSeq posted_sequence_;
  std::shared_ptr<DiscardBuffer> discard_;
};

}  // namespace weft::sendrecv
