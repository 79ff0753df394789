#include "protocols/link/channel.h"

#include <algorithm>
#include <utility>

namespace weft::link {
namespace {

constexpr size_t kSmallestOutbox = 256;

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

bool Channel::Keep(const Packet& early) {
  if (early.sequence - consumed_ >= kWindow ||
      std::ranges::count(early_, early.sequence, &EarlyPacket::sequence) != 0) {
    return false;
  }
  BufferStock::Buffer buffer = stock_.Take();
  buffer.resize(std::max(buffer.size(), early.records.size()));
  Emit(early.records, buffer.data());
  early_.push_back({early.sequence, early.records.size(), std::move(buffer)});
  return true;
}

void Channel::DeliverEarly(absl::FunctionRef<void(const Record&)> deliver) {
  const auto find_next = [this] {
    return std::ranges::find(early_, consumed_, &EarlyPacket::sequence);
  };
  for (auto next = find_next(); next != early_.end(); next = find_next()) {
    Deliver(std::span(next->buffer).first(next->size), deliver);
    stock_.Give(std::move(next->buffer));
    early_.erase(next);
  }
}

}  // namespace weft::link
