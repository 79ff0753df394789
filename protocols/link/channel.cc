#include "protocols/link/channel.h"

#include <algorithm>
#include <utility>

namespace weft::link {
namespace {

constexpr size_t kSmallestOutbox = 256;

RecordHeader HeaderAt(const std::byte* record) {
  RecordHeader header;
  std::memcpy(&header, record, sizeof(header));
  return header;
}

// The whole records at the front of `bytes`.
std::span<const std::byte> WholeRecords(std::span<const std::byte> bytes) {
  size_t size = 0;
  while (bytes.size() - size >= sizeof(RecordHeader)) {
    const size_t end = size + sizeof(RecordHeader) + HeaderAt(&bytes[size]).body_size;
    if (end > bytes.size()) break;
    size = end;
  }
  return bytes.first(size);
}

}  // namespace

void Channel::MakeRoom(size_t size) {
  if (outbox_.empty()) outbox_ = stock_.Take();
  // Only when that frees as much as it copies, which keeps the cost per byte constant.
  if (front_ != 0 && front_ >= back_ - front_) {
    std::memcpy(outbox_.data(), outbox_.data() + front_, back_ - front_);
    back_ -= std::exchange(front_, 0);
  }
  if (outbox_.size() - back_ < size) {
    outbox_.resize(std::max({back_ + size, 2 * outbox_.size(), kSmallestOutbox}));
  }
}

Channel::Packet Channel::NextPacket() const {
  if (!may_send_records()) return {sent_, consumed_, {}};
  const auto waiting = std::span(outbox_).subspan(front_, back_ - front_);
  const size_t room = packet_size_ - sizeof(PacketHeader);
  return {sent_, consumed_, waiting.size() <= room ? waiting : WholeRecords(waiting.first(room))};
}

void Channel::MarkSent(const Packet& packet) {
  consumed_as_told_ = packet.acknowledged;
  if (packet.records.empty()) return;
  ++sent_;
  bytes_sent_ += packet.records.size();
  front_ += packet.records.size();
  if (backlogged()) return;
  front_ = back_ = 0;
  stock_.Give(std::exchange(outbox_, {}));
}

bool Channel::Receive(const Packet& packet, absl::FunctionRef<void(const Record&)> deliver) {
  const auto find_early = [this](uint32_t sequence) {
    return std::ranges::find(early_, sequence, &EarlyPacket::sequence);
  };
  if (Precedes(sent_, packet.acknowledged)) return false;
  if (!packet.records.empty() &&
      (packet.sequence - consumed_ >= kWindow || find_early(packet.sequence) != early_.end() ||
       WholeRecords(packet.records).size() != packet.records.size())) {
    return false;
  }
  if (packet.acknowledged - acknowledged_ <= kWindow) acknowledged_ = packet.acknowledged;
  if (packet.records.empty()) return true;
  if (packet.sequence != consumed_) {
    Keep(packet);
    return true;
  }
  Deliver(packet.records, deliver);
  for (auto next = find_early(consumed_); next != early_.end(); next = find_early(consumed_)) {
    Deliver(std::span(next->buffer).first(next->size), deliver);
    stock_.Give(std::move(next->buffer));
    early_.erase(next);
  }
  return true;
}

void Channel::Keep(const Packet& early) {
  BufferStock::Buffer buffer = stock_.Take();
  buffer.resize(std::max(buffer.size(), early.records.size()));
  Append(buffer.data(), early.records);
  early_.push_back({early.sequence, early.records.size(), std::move(buffer)});
}

// Takes whole records.
void Channel::Deliver(std::span<const std::byte> records,
                      absl::FunctionRef<void(const Record&)> deliver) {
  ++consumed_;
  while (!records.empty()) {
    const RecordHeader header = HeaderAt(records.data());
    const auto body = records.subspan(sizeof(header), header.body_size);
    records = records.subspan(sizeof(header) + header.body_size);
    deliver({header.type, header.token, header.value, body});
  }
}

}  // namespace weft::link
