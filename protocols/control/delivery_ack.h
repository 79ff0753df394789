#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "core/clock.h"

namespace weft::control {

// Tracks whether the sends to a peer have been delivered, which their completion does not show. A
// kAckRequest follows the sends in order, and the peer's kAckReply proves that they arrived.
class DeliveryAck {
 public:
  void OnSend() { ++sends_; }
  // The peer needs a record, such as kAccept, so we wait briefly for an ack before disconnecting.
  void RequestOnDisconnect() { request_on_disconnect_ = true; }
  // Returns the request's value.
  uint32_t OnRequest(Instant now) {
    if (pending_requests_++ == 0) awaited_since_ = now;
    request_on_disconnect_ = false;
    return requested_ = sends_;
  }
  void OnReply(uint32_t value, Instant now) {
    if (pending_requests_ == 0) return;
    acked_ = --pending_requests_ == 0 ? requested_ : value;
    required_ &= has_unacked();
    awaited_since_ = now;
  }
  // A close is waiting for the ack, so the peer timeout applies.
  void Require() { required_ = true; }
  // For a lost peer: returns how many sends it never acked, once.
  uint32_t TakeUndelivered() { return sends_ - std::exchange(acked_, sends_); }

  bool has_unrequested() const { return requested_ != sends_; }
  bool requests_on_disconnect() const { return request_on_disconnect_; }
  // Whether there are sends for which an ack has been requested but not received.
  bool has_unacked() const { return requested_ != acked_; }
  uint32_t required_sends() const { return required_ ? requested_ - acked_ : 0; }
  // The start of the wait for a reply, if one is owed. Each reply restarts it.
  std::optional<Instant> awaited_since() const {
    return pending_requests_ != 0 ? std::optional(awaited_since_) : std::nullopt;
  }

 private:
  // Counts of sends: in all, up to the latest request, and up to the latest reply.
  uint32_t sends_ = 0;
  uint32_t requested_ = 0;
  uint32_t acked_ = 0;
  uint32_t pending_requests_ = 0;
  Instant awaited_since_;
  bool request_on_disconnect_ = false;
  bool required_ = false;
};

}  // namespace weft::control
