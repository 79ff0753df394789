#pragma once

#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/check.h"
#include "protocols/link/buffer_stock.h"
#include "protocols/link/wire.h"

namespace weft::link {

// The ordered stream of records to and from one peer, over packets that may arrive in any order.
// At most kWindow packets are unacknowledged, which is control traffic's whole claim on the peer.
// Does no I/O, and is not thread-safe.
class Channel {
 public:
  static constexpr uint32_t kWindow = 16;

  // A place in the outgoing stream.
  enum class Position : uint64_t {};

  struct Packet {
    uint32_t sequence;
    uint32_t acknowledged;
    std::span<const std::byte> records;
  };

  explicit Channel(BufferStock& stock) : stock_(stock) {}

  size_t packet_size() const { return packet_size_; }
  void AllowPacketsOf(size_t size) { packet_size_ = std::max(packet_size_, size); }

  // The record's body goes on with `payload`.
  [[gnu::always_inline]] void Queue(const Record& record, std::span<const std::byte> payload = {}) {
    const size_t body_size = record.body.size() + payload.size();
    Check(body_size <= LargestBodyIn(packet_size_), "a record fits a packet");
    if (outbox_.size() - back_ < sizeof(RecordHeader) + body_size) {
      MakeRoom(sizeof(RecordHeader) + body_size);
    }
    std::byte* end = outbox_.data() + back_;
    back_ += sizeof(RecordHeader) + body_size;
    Encode(record, payload, end);
  }
  bool backlogged() const { return front_ != back_; }
  // More is waiting than one packet holds.
  bool overloaded() const { return back_ - front_ >= packet_size_; }

  Position end_of_queue() const { return Position{bytes_sent_ + (back_ - front_)}; }
  bool HasSentUpTo(Position position) const { return Position{bytes_sent_} >= position; }

  // A peer whose window is full has always sent enough to get an acknowledgement.
  bool packet_due() const {
    return may_send_records() || consumed_ - consumed_as_told_ >= kWindow / 2;
  }
  // The packet that is due. It stays due until MarkSent.
  Packet NextPacket() const;
  void MarkSent(const Packet& packet);

  // A packet of records may bypass the outbox while this holds.
  bool clear() const { return !backlogged() && sent_ - acknowledged_ < kWindow; }
  Packet NextBypassing() const { return {sent_, consumed_, {}}; }
  void MarkBypassed() {
    ++sent_;
    consumed_as_told_ = consumed_;
  }

  // Delivers the records that are now in order; `deliver` may queue others. False, with nothing
  // changed, for a packet that is malformed, repeated or outside the window.
  template <typename Visitor>
  [[nodiscard, gnu::always_inline]] bool Receive(const Packet& packet, Visitor deliver) {
    if (Precedes(sent_, packet.acknowledged) ||
        WholeRecords(packet.records).size() != packet.records.size()) {
      return false;
    }
    const bool in_order = packet.sequence == consumed_ && !packet.records.empty();
    if (!in_order && !packet.records.empty() && !Keep(packet)) return false;
    if (packet.acknowledged - acknowledged_ <= kWindow) acknowledged_ = packet.acknowledged;
    if (!in_order) return true;
    Deliver(packet.records, deliver);
    if (!early_.empty()) DeliverEarly(deliver);
    return true;
  }

 private:
  struct EarlyPacket {
    uint32_t sequence;
    size_t size;
    BufferStock::Buffer buffer;
  };

  bool may_send_records() const { return backlogged() && sent_ - acknowledged_ < kWindow; }
  void MakeRoom(size_t size);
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
  [[gnu::always_inline]] void Deliver(std::span<const std::byte> records, Visitor deliver) {
    ++consumed_;
    while (!records.empty()) {
      const RecordHeader header = HeaderAt(records.data());
      const auto body = records.subspan(sizeof(header), header.body_size);
      records = records.subspan(sizeof(header) + header.body_size);
      deliver(Record{header.type, header.token, header.value, body});
    }
  }

  BufferStock& stock_;
  size_t packet_size_ = kSmallestPacket;

  // The records that wait lie from `front_` to `back_`.
  BufferStock::Buffer outbox_;
  size_t front_ = 0;
  size_t back_ = 0;
  uint64_t bytes_sent_ = 0;
  uint32_t sent_ = 0;
  uint32_t acknowledged_ = 0;

  uint32_t consumed_ = 0;
  uint32_t consumed_as_told_ = 0;
  std::vector<EarlyPacket> early_;
};

}  // namespace weft::link
