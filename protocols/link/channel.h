#pragma once

#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/fifo.h"
#include "core/pinned.h"
#include "protocols/link/buffer_stock.h"
#include "protocols/link/wire.h"

namespace weft::link {

// The ordered stream of records to and from one peer, over packets that may be reordered, repeated
// or lost. Each is kept until it is acknowledged. At most kWindow are, which is control traffic's
// whole claim on the peer. Does no I/O, and is not thread-safe.
class Channel : Pinned {
 public:
  static constexpr uint32_t kWindow = 16;

  // A place in the outgoing stream.
  enum class Position : uint64_t {};

  struct Packet {
    uint32_t sequence;
    uint32_t acknowledged;
    std::span<const std::byte> records;
    // Those that it came in by.
    RailPair rails{};
  };

  explicit Channel(BufferStock& stock) : stock_(stock) {}

  size_t packet_size() const { return packet_size_; }
  void AllowPacketsOf(size_t size) { packet_size_ = std::max(packet_size_, size); }

  // The record's body goes on with `payload`.
  [[gnu::always_inline]] void Queue(const Record& record, std::span<const std::byte> payload = {}) {
    const size_t size = sizeof(RecordHeader) + record.body.size() + payload.size();
    if (room_ < size) MakeRoom(size);
    room_ -= size;
    Encode(record, payload, open_->buffer.data() + std::exchange(open_->size, open_->size + size));
  }
  bool backlogged() const { return unsent_ != 0; }
  // More is waiting than one packet holds.
  bool overloaded() const { return unsent_ > 1; }

  Position end_of_queue() const { return Position{sent_ + unsent_}; }
  bool HasSentUpTo(Position position) const { return Position{sent_} >= position; }

  bool packet_due() const { return lost_ != 0 || may_send_new() || unanswered_ >= kWindow / 2; }
  // The packet that is due. It stays due until MarkSent.
  Packet NextPacket() const;
  void MarkSent(const Packet& packet);

  // While this holds, a record may be sent as NextBypassing before it is queued.
  bool clear() const { return !backlogged() && in_flight() < kWindow; }
  Packet NextBypassing() const { return {sent(), consumed_, {}}; }
  void MarkBypassed() {
    unanswered_ = 0;
    CloseOldestUnsent();
  }

  // Counts of packets with records.
  uint32_t sent() const { return static_cast<uint32_t>(sent_); }
  uint32_t acknowledged() const { return acknowledged_; }
  uint32_t consumed() const { return consumed_; }
  bool delivered() const { return outbox_.empty(); }
  // Makes a packet due again, or all that are unacknowledged.
  void MarkLost(uint32_t sequence);
  void MarkAllLost() { lost_ = (1U << in_flight()) - 1; }
  // Makes a packet due if any has come since the last one left.
  void AcknowledgeNow() {
    if (unanswered_ != 0) unanswered_ = kWindow;
  }
  // Frees what waits to be sent or acknowledged, for a peer that is lost.
  void Discard();

  // Delivers the records that are now in order, once each; `deliver` may queue others. False, with
  // nothing changed, for a packet that is malformed or beyond the window.
  template <typename Visitor>
  [[nodiscard, gnu::always_inline]] bool Receive(const Packet& packet, Visitor deliver) {
    if (Precedes(sent(), packet.acknowledged) ||
        WholeRecords(packet.records).size() != packet.records.size()) {
      return false;
    }
    const bool in_order = packet.sequence == consumed_ && !packet.records.empty();
    if (!in_order && !packet.records.empty() && !Keep(packet)) return false;
    if (packet.acknowledged != acknowledged_) Acknowledge(packet.acknowledged);
    if (!in_order) return true;
    Deliver(packet.records, packet.rails, deliver);
    if (!early_.empty()) DeliverEarly(deliver);
    return true;
  }
  // Ignores a count that is stale or impossible.
  void Acknowledge(uint32_t count);
  // Those of the packet whose record is being delivered.
  RailPair delivering_rails() const { return delivering_rails_; }

 private:
  // One packet's records.
  struct Load {
    std::span<const std::byte> bytes() const { return {buffer.data(), size}; }

    BufferStock::Buffer buffer;
    size_t size = 0;
  };
  struct EarlyPacket {
    uint32_t sequence;
    RailPair rails;
    Load load;
  };

  uint32_t in_flight() const { return static_cast<uint32_t>(outbox_.size()) - unsent_; }
  bool may_send_new() const { return backlogged() && in_flight() < kWindow; }
  void MakeRoom(size_t size);
  void CloseOldestUnsent() {
    ++sent_;
    if (--unsent_ == 0) room_ = 0;
  }
  bool Keep(const Packet& early);
  void DeliverEarly(absl::FunctionRef<void(const Record&)> deliver);

  static RecordHeader HeaderAt(const std::byte* record) {
    RecordHeader header;
    std::memcpy(&header, record, sizeof(header));
    return header;
  }
  // The whole records at the front of `bytes`.
  static std::span<const std::byte> WholeRecords(std::span<const std::byte> bytes) {
    size_t size = 0;
    while (bytes.size() - size >= sizeof(RecordHeader)) {
      const size_t end = size + sizeof(RecordHeader) + HeaderAt(&bytes[size]).body_size;
      if (end > bytes.size()) break;
      size = end;
    }
    return bytes.first(size);
  }
  // Takes whole records.
  template <typename Visitor>
  [[gnu::always_inline]] void Deliver(std::span<const std::byte> records, RailPair rails,
                                      Visitor deliver) {
    ++consumed_;
    ++unanswered_;
    delivering_rails_ = rails;
    while (!records.empty()) {
      const RecordHeader header = HeaderAt(records.data());
      const auto body = records.subspan(sizeof(header), header.body_size);
      records = records.subspan(sizeof(header) + header.body_size);
      deliver(Record{header.type, header.token, header.value, body});
    }
  }

  BufferStock& stock_;
  size_t packet_size_ = kSmallestPacket;

  // The packets in flight, and then those not yet sent. The last of those is open, if it has room.
  Fifo<Load> outbox_;
  Load* open_ = nullptr;
  size_t room_ = 0;
  uint32_t unsent_ = 0;
  uint64_t sent_ = 0;
  uint32_t acknowledged_ = 0;
  // A bit for each packet in flight, from the oldest on.
  uint32_t lost_ = 0;

  uint32_t consumed_ = 0;
  // Packets that have come since the last one left.
  uint32_t unanswered_ = 0;
  RailPair delivering_rails_{};
  std::vector<EarlyPacket> early_;
};

}  // namespace weft::link
