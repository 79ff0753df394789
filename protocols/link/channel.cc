#include "protocols/link/channel.h"

#include "core/check.h"

namespace weft::link {
namespace {

std::optional<Record> ConsumeRecord(std::span<const std::byte>& bytes) {
  const auto header = Consume<RecordHeader>(bytes);
  if (!header || header->body_size > bytes.size()) return std::nullopt;
  const Record record{header->type, header->token, header->value, bytes.first(header->body_size)};
  bytes = bytes.subspan(header->body_size);
  return record;
}

// The whole records at the front of `bytes`.
std::span<const std::byte> WholeRecords(std::span<const std::byte> bytes) {
  size_t size = 0;
  for (auto rest = bytes; ConsumeRecord(rest);) size = bytes.size() - rest.size();
  return bytes.first(size);
}

}  // namespace

void Channel::Queue(const Record& record) {
  Check(sizeof(RecordHeader) + record.body.size() <= kRoomForRecords, "a record fits a packet");
  const RecordHeader header{record.type, static_cast<uint16_t>(record.body.size()), record.value,
                            record.token};
  for (const auto part : {BytesOf(header), record.body}) {
    outbox_.insert(outbox_.end(), part.begin(), part.end());
  }
}

std::optional<Channel::Packet> Channel::NextPacket() const {
  if (backlogged() && sent_ - acknowledged_ < kWindow) {
    const auto front = std::span(outbox_).first(std::min(outbox_.size(), kRoomForRecords));
    return Packet{sent_, consumed_, WholeRecords(front)};
  }
  // A peer whose window is full has always sent enough to get this.
  if (consumed_ - consumed_as_told_ >= kWindow / 2) return Packet{sent_, consumed_, {}};
  return std::nullopt;
}

void Channel::MarkSent(const Packet& packet) {
  consumed_as_told_ = packet.acknowledged;
  if (packet.records.empty()) return;
  ++sent_;
  outbox_.erase(outbox_.begin(), outbox_.begin() + std::ssize(packet.records));
}

bool Channel::Receive(const Packet& packet, absl::FunctionRef<void(const Record&)> deliver) {
  if (Precedes(sent_, packet.acknowledged)) return false;
  if (!packet.records.empty() &&
      (packet.sequence - consumed_ >= kWindow || early_.contains(packet.sequence) ||
       WholeRecords(packet.records).size() != packet.records.size())) {
    return false;
  }
  if (Precedes(acknowledged_, packet.acknowledged)) {
    acknowledged_ = packet.acknowledged;
    ever_acknowledged_ = true;
  }
  if (packet.records.empty()) return true;
  if (packet.sequence != consumed_) {
    early_[packet.sequence].assign(packet.records.begin(), packet.records.end());
    return true;
  }
  Deliver(packet.records, deliver);
  while (auto next = early_.extract(consumed_)) Deliver(next.mapped(), deliver);
  return true;
}

void Channel::Deliver(std::span<const std::byte> records,
                      absl::FunctionRef<void(const Record&)> deliver) {
  ++consumed_;
  while (const auto record = ConsumeRecord(records)) deliver(*record);
}

}  // namespace weft::link
