#pragma once

#include <cstdint>
#include <utility>

#include "protocols/comm.h"

namespace weft::onesided {

// How many records leave at once between two polls. The rest wait for the next, and share packets.
enum class Haste : uint8_t {
  // Within a poll, which ends by sending them.
  kNone = 0,
  kFirst = 1,
  kPriority = 8,
};

// The records to one peer. Each tells it how many of its requests have been served.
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
    // Only a message is done before its target has answered.
    if (type == link::RecordType::kMessage) return link.NoteDataSent(peer_);
    peer_.confirmation.due_on_leaving = true;
    link.KeepWatch(peer_);
  }

  void CountServed() { ++served_; }
  // For a request that has just had a result, which implies the count.
  void CountAnswered() { told_ = ++served_; }
  bool owes_count() const { return told_ != served_; }

  // For a peer whose records make no sense.
  void Condemn(std::string_view what) {
    facilities_.link.Lose(peer_, absl::UnavailableError(absl::StrCat("it has sent ", what)));
  }

  // Messages, and our operations once they are done.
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
