#pragma once

#include <cstdint>
#include <utility>

#include "protocols/comm.h"

namespace weft::onesided {

// The value is how many records are sent at once between two polls. Later records wait for the next
// poll, and share packets.
enum class Haste : uint8_t {
  // For use within a poll, which ends by sending pending records.
  kNone = 0,
  kFirst = 1,
  kPriority = 8,
};

// Sends records to one peer. Each record acknowledges the peer's requests, with the count served.
class Line : Pinned {
 public:
  Line(const Facilities& facilities, link::Peer& peer) : facilities_(facilities), peer_(peer) {}

  link::Peer& peer() const { return peer_; }
  link::Meter& meter() const { return facilities_.meter; }
  size_t largest_body() const { return link::LargestBodyIn(peer_.channel.packet_size()); }

  [[gnu::always_inline]] void Send(link::RecordType type, uint64_t token,
                                   std::span<const std::byte> body = {},
                                   std::span<const std::byte> payload = {},
                                   Haste haste = Haste::kNone) {
    link::Link& link = facilities_.link;
    const link::Record record{type, link::Token{token}, told_ = served_, body};
    if (std::exchange(poll_of_burst_, facilities_.polls) != facilities_.polls) burst_ = 0;
    const bool at_once = haste != Haste::kNone && burst_++ < static_cast<uint8_t>(haste);
    if (!at_once || !link.TryExpress(peer_, record, payload)) {
      link.Send(peer_, record, payload);
      if (at_once || (haste != Haste::kNone && peer_.channel.overloaded())) link.Hurry(peer_);
    }
    // Only an active message completes before the target has answered, so only it needs a delivery
    // ack.
    if (type == link::RecordType::kMessage) return link.NoteDataSent(peer_);
    peer_.confirmation.due_on_leaving = true;
    link.KeepWatch(peer_);
  }

  void CountServed() { ++served_; }
  // For a request that has just been sent a reply, which also acknowledges it.
  void CountAnswered() { told_ = ++served_; }
  bool owes_count() const { return told_ != served_; }

  // Fails the peer for a protocol violation. `what` describes the record that it has sent.
  void Condemn(std::string_view what) {
    facilities_.link.Lose(peer_, absl::UnavailableError(absl::StrCat("it has sent ", what)));
  }

  // Active messages, and our own operations once they have completed.
  telemetry::Volume sent;
  telemetry::Volume received;

 private:
  const Facilities& facilities_;
  link::Peer& peer_;
  uint32_t served_ = 0;
  uint32_t told_ = 0;
  uint64_t poll_of_burst_ = 0;
  uint64_t burst_ = 0;
};

}  // namespace weft::onesided
