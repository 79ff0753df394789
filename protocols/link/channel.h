#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "protocols/link/wire.h"

namespace weft::link {

// The ordered stream of records to and from one peer, over packets that may arrive in any order.
// At most kWindow packets are unacknowledged, which is control traffic's whole claim on the peer.
// Does no I/O, and is not thread-safe.
class Channel {
 public:
  static constexpr uint32_t kWindow = 16;

  struct Packet {
    uint32_t sequence;
    uint32_t acknowledged;
    std::span<const std::byte> records;
  };

  Channel() { outbox_.reserve(kRoomForRecords); }

  void Queue(const Record& record);
  bool backlogged() const { return !outbox_.empty(); }
  // More is waiting than one packet holds.
  bool overloaded() const { return outbox_.size() >= kRoomForRecords; }
  bool ever_acknowledged() const { return ever_acknowledged_; }

  // The packet that is due, if any. It stays due until MarkSent.
  std::optional<Packet> NextPacket() const;
  void MarkSent(const Packet& packet);

  // Delivers the records that are now in order; `deliver` may queue others. False, with nothing
  // changed, for a packet that is malformed, repeated or outside the window.
  [[nodiscard]] bool Receive(const Packet& packet, absl::FunctionRef<void(const Record&)> deliver);

 private:
  void Deliver(std::span<const std::byte> records, absl::FunctionRef<void(const Record&)> deliver);

  std::vector<std::byte> outbox_;
  uint32_t sent_ = 0;
  uint32_t acknowledged_ = 0;
  bool ever_acknowledged_ = false;

  uint32_t consumed_ = 0;
  uint32_t consumed_as_told_ = 0;
  std::map<uint32_t, std::vector<std::byte>> early_;
};

}  // namespace weft::link
