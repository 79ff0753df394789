#include "protocols/link/channel.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/check.h"

namespace weft::link {
namespace {

constexpr size_t kSmallestBuffer = 256;

}  // namespace

void Channel::MakeRoom(size_t size) {
  const size_t most = packet_size_ - sizeof(PacketHeader);
  Check(size <= most, "a record fits a packet");
  if (!backlogged() || open_->size + size > most) {
    outbox_.Push({stock_.Take()});
    open_ = &outbox_[outbox_.size() - 1];
    ++unsent_;
  }
  BufferStock::Buffer& buffer = open_->buffer;
  if (buffer.size() < open_->size + size) {
    buffer.resize(std::max(std::bit_ceil(open_->size + size), kSmallestBuffer));
  }
  room_ = std::min(buffer.size(), most) - open_->size;
}

Channel::Packet Channel::NextPacket() const {
  if (lost_ == 0 && !may_send_new()) return {sent(), consumed_, {}};
  const uint32_t index = lost_ != 0 ? static_cast<uint32_t>(std::countr_zero(lost_)) : in_flight();
  return {acknowledged_ + index, consumed_, outbox_[index].bytes()};
}

void Channel::MarkSent(const Packet& packet) {
  unanswered_ = 0;
  if (packet.records.empty()) return;
  if (packet.sequence == sent()) return CloseOldestUnsent();
  lost_ &= lost_ - 1;
}

void Channel::MarkLost(uint32_t sequence) {
  if (sequence - acknowledged_ < in_flight()) lost_ |= 1U << (sequence - acknowledged_);
}

void Channel::Discard() {
  outbox_ = {};
  room_ = unsent_ = lost_ = 0;
}

void Channel::Acknowledge(uint32_t count) {
  if (count - acknowledged_ > in_flight()) return;
  for (; acknowledged_ != count; ++acknowledged_) {
    stock_.Give(outbox_.Pop().buffer);
    lost_ >>= 1;
  }
}

bool Channel::Keep(const Packet& early) {
  if (Precedes(early.sequence, consumed_)) {
    // A duplicate: the peer has missed our acknowledgement, so it is owed another.
    ++unanswered_;
    return true;
  }
  if (early.sequence - consumed_ >= kWindow) return false;
  if (std::ranges::count(early_, early.sequence, &EarlyPacket::sequence) != 0) return true;
  BufferStock::Buffer buffer = stock_.Take();
  buffer.resize(std::max(buffer.size(), early.records.size()));
  Emit(early.records, buffer.data());
  early_.push_back({early.sequence, early.rails, {std::move(buffer), early.records.size()}});
  return true;
}

void Channel::DeliverEarly(absl::FunctionRef<void(const Record&)> deliver) {
  const auto find_next = [this] {
    return std::ranges::find(early_, consumed_, &EarlyPacket::sequence);
  };
  for (auto next = find_next(); next != early_.end(); next = find_next()) {
    Deliver(next->load.bytes(), next->rails, deliver);
    stock_.Give(std::move(next->load.buffer));
    early_.erase(next);
  }
}

}  // namespace weft::link
