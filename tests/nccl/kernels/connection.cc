#include "tests/nccl/kernels/connection.h"

#include <algorithm>

#include "core/check.h"

namespace weft::nccl_rig {
namespace {

constexpr uint64_t kSlots = 8;

// Offsets in ncclConnInfo, which starts with the address of each protocol's buffer.
constexpr size_t kTailOffset = 48;
constexpr size_t kHeadOffset = 56;
constexpr size_t kFlagsOffset = 64;
constexpr size_t kStepSizeOffset = 72;
constexpr size_t kConnFifoOffset = 96;
constexpr size_t kStepOffset = 104;
constexpr int kDirectNicFlag = 4;

// A value of ncclConnFifo's first field: the proxy thread assigns the slot from a shared pool.
constexpr int kFifoModeOffset = 1;
// The size in ncclConnFifo while the slot is not in use.
constexpr int64_t kNoMessage = -1;

// Under LL and LL128 the receiver does not wait for the tail. A message is split into lines, each
// ending in a flag derived from the step, and the receiver reads a line once it sees that flag.
template <typename Flag, size_t kLineSize, size_t kLinesPerUnit>
struct FlaggedLines {
  static constexpr size_t kPayload = kLineSize - sizeof(Flag);

  // Only whole units are sent.
  static size_t CountFor(size_t size) {
    constexpr size_t kUnit = kPayload * kLinesPerUnit;
    return (size + kUnit - 1) / kUnit * kLinesPerUnit;
  }

  static std::atomic_ref<Flag> FlagOf(std::byte* line) {
    return std::atomic_ref(*reinterpret_cast<Flag*>(line + kPayload));
  }

  template <typename Byte>
  static std::span<Byte> PartOf(std::span<Byte> message, size_t line) {
    const std::span<Byte> rest = message.subspan(std::min(line * kPayload, message.size()));
    return rest.first(std::min(kPayload, rest.size()));
  }

  // Returns the length on the wire.
  static size_t Write(std::span<const std::byte> message, uint64_t step, std::byte* slot) {
    const size_t lines = CountFor(message.size());
    for (size_t line = 0; line < lines; ++line, slot += kLineSize) {
      std::ranges::copy(PartOf(message, line), slot);
      FlagOf(slot).store(static_cast<Flag>(step + 1), std::memory_order_release);
    }
    return lines * kLineSize;
  }

  static bool Read(std::byte* slot, uint64_t step, std::span<std::byte> message) {
    for (size_t line = 0, lines = CountFor(message.size()); line < lines; ++line) {
      if (FlagOf(slot).load(std::memory_order_acquire) != static_cast<Flag>(step + 1)) return false;
      const std::span<std::byte> part = PartOf(message, line);
      std::copy_n(slot, part.size(), part.begin());
      slot += kLineSize;
    }
    return true;
  }
};

using LlLines = FlaggedLines<uint32_t, 8, 2>;
using Ll128Lines = FlaggedLines<uint64_t, 128, 16>;

std::atomic_ref<uint64_t> CounterAt(CudaMemory& memory, const std::byte* conn_info, size_t offset) {
  const auto* counter = ReadField<std::byte*>(conn_info, offset);
  Check(counter != nullptr, "NCCL has connected what its kernel uses");
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(memory.HostView(counter)));
}

}  // namespace

Connection::Connection(const Layout& layout, CudaMemory& memory, std::byte* conn_info,
                       const ConnectionParams& params)
    : layout_(layout),
      memory_(memory),
      conn_info_(conn_info),
      params_(params),
      tail_(CounterAt(memory, conn_info, kTailOffset)),
      head_(CounterAt(memory, conn_info, kHeadOffset)),
      conn_fifo_(memory.HostView(ReadField<std::byte*>(conn_info, kConnFifoOffset))),
      zero_copy_(params.registered && params.protocol == Protocol::kSimple &&
                 (ReadField<int>(conn_info, kFlagsOffset) & kDirectNicFlag) != 0) {}

void Connection::BeginReceiving() {
  AlignStep();
  // The sender skips the same slots, and must not wait for them.
  head_ = step();
  // Tells the proxy thread that the NIC may write into the user's buffer.
  if (zero_copy_) SlotLength(step()) = 0;
}

bool Connection::Peek(std::span<std::byte> message, const std::byte* in_place) {
  switch (params_.protocol) {
    case Protocol::kLl:
      return LlLines::Read(memory_.HostView(Slot()), step(), message);
    case Protocol::kLl128:
      return Ll128Lines::Read(memory_.HostView(Slot()), step(), message);
    case Protocol::kSimple:
      break;
  }
  if (tail_ < step() + params_.steps_per_message) return false;
  const std::span<const std::byte> received(zero_copy_ ? in_place : Slot(), message.size());
  std::copy_n(memory_.HostViewOfReceived(received), message.size(), message.begin());
  return true;
}

void Connection::Pop() { head_ = step() += params_.steps_per_message; }

void Connection::BeginSending() { AlignStep(); }

// A pooled connection's head starts at minus eight, and relies on this sum to wrap.
bool Connection::HasRoom() { return head_ + kSlots >= step() + params_.steps_per_message; }

void Connection::Push(std::span<const std::byte> message) {
  size_t length = message.size();
  if (params_.protocol == Protocol::kLl) {
    length = LlLines::Write(message, step(), memory_.HostView(Slot()));
  } else if (params_.protocol == Protocol::kLl128) {
    length = Ll128Lines::Write(message, step(), memory_.HostView(Slot()));
  } else if (!zero_copy_) {
    std::ranges::copy(message, memory_.HostView(Slot()));
  }
  if (conn_fifo_ != nullptr) SlotLength(step()) = static_cast<int64_t>(length);
  tail_ = step() += params_.steps_per_message;
}

bool Connection::HasDrained() {
  return !zero_copy_ || SlotLength(step() - params_.steps_per_message) == kNoMessage;
}

uint64_t& Connection::step() { return *reinterpret_cast<uint64_t*>(conn_info_ + kStepOffset); }

std::byte* Connection::FifoEntry(uint64_t of_step) const {
  return conn_fifo_ + of_step % kSlots * layout_.fifo_entry_size;
}

std::atomic_ref<int64_t> Connection::SlotLength(uint64_t of_step) const {
  return std::atomic_ref(*reinterpret_cast<int64_t*>(FifoEntry(of_step) + layout_.fifo_size_field));
}

std::byte* Connection::Slot() {
  auto* buffer =
      ReadField<std::byte*>(conn_info_, static_cast<size_t>(params_.protocol) * sizeof(void*));
  const size_t index = step() % kSlots;
  if (params_.protocol != Protocol::kSimple) return buffer + index * (params_.buffer_size / kSlots);
  if (conn_fifo_ != nullptr && ReadField<int>(FifoEntry(step()), 0) == kFifoModeOffset) {
    return buffer + ReadField<uint32_t>(FifoEntry(step()), layout_.fifo_offset_field);
  }
  return buffer + index * ReadField<uint32_t>(conn_info_, kStepSizeOffset);
}

void Connection::AlignStep() {
  const uint64_t multiple = params_.first_step_multiple;
  step() = (step() + multiple - 1) / multiple * multiple;
}

}  // namespace weft::nccl_rig
