#include "core/sequence_window.h"

#include <bit>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "core/check.h"

// A slot's word is | lap: 14 | in progress: 1 | kind: 1 | pointer: 48 |. The lap says which of the
// numbers that share the slot it now serves. Completing a number moves the slot to the next lap,
// so there is no "completed" word to clear, and no head to keep in step with the slots.
//
// The lap also defeats ABA, unless a thread sleeps inside one call while the window goes round an
// exact multiple of 2^14 times.
//
// Every access is sequentially consistent. That publishes a payload to whoever finds it, and means
// that of two threads completing neighbours, at least one sees the other and moves the tail.

namespace weft {
namespace {

constexpr uint64_t kPointerMask = (uint64_t{1} << 48) - 1;
constexpr uint64_t kSecondKind = uint64_t{1} << 48;
constexpr uint64_t kInProgress = uint64_t{1} << 49;
constexpr uint64_t kOneLap = uint64_t{1} << 50;
constexpr uint64_t kLapMask = ~(kOneLap - 1);
constexpr uint64_t kSequenceSpace = 65536;

uint64_t Encode(SequenceWindow::Entry entry) {
  const auto address = reinterpret_cast<uintptr_t>(entry.pointer);
  // Linux maps nothing higher unless a program asks for it by address.
  Check(address <= kPointerMask, "a payload's address fits 48 bits");
  return kInProgress | (entry.second_kind ? kSecondKind : 0) | address;
}

SequenceWindow::Before Decode(uint64_t word, uint64_t lap) {
  if ((word & kLapMask) != lap) return {MessageState::kCompleted, {}};
  if ((word & kInProgress) == 0) return {MessageState::kNotStarted, {}};
  return {MessageState::kInProgress,
          {std::bit_cast<void*>(word & kPointerMask), (word & kSecondKind) != 0}};
}

}  // namespace

absl::StatusOr<std::unique_ptr<SequenceWindow>> SequenceWindow::Create(size_t size) {
  if (!std::has_single_bit(size) || size > kLargestSize) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a message window must be a power of two from 1 to ", kLargestSize, ", not ", size));
  }
  return absl::WrapUnique(new SequenceWindow(size));
}

SequenceWindow::SequenceWindow(size_t size) : slots_(size), size_bits_(std::countr_zero(size)) {}

// Replaces the number's word by `make_word(lap)` if its state is `from`.
template <typename MakeWord>
SequenceWindow::Before SequenceWindow::Transition(SequenceNumber number, MessageState from,
                                                  MakeWord make_word) {
  const auto distance_from = [number](uint64_t tail) {
    return (static_cast<uint64_t>(number) - tail) % kSequenceSpace;
  };
  uint64_t tail = tail_.load();
  if (distance_from(tail) >= slots_.size()) {
    // The thread that completed the tail may not have moved it yet.
    tail = AdvanceTail();
    const uint64_t distance = distance_from(tail);
    if (distance >= kSequenceSpace - slots_.size()) return {MessageState::kCompleted, {}};
    if (distance >= slots_.size()) return {MessageState::kUnavailable, {}};
  }
  const uint64_t position = tail + distance_from(tail);
  const uint64_t lap = LapOf(position);
  std::atomic<uint64_t>& slot = SlotOf(position);
  for (uint64_t word = slot.load();;) {
    const Before before = Decode(word, lap);
    if (before.state != from || slot.compare_exchange_weak(word, make_word(lap))) return before;
  }
}

SequenceWindow::Before SequenceWindow::Inspect(SequenceNumber number) {
  // No word decodes to this state, so nothing changes.
  return Transition(number, MessageState::kUnavailable, [](uint64_t lap) { return lap; });
}

SequenceWindow::Before SequenceWindow::Insert(SequenceNumber number, Entry entry) {
  return Transition(number, MessageState::kNotStarted,
                    [bits = Encode(entry)](uint64_t lap) { return lap | bits; });
}

SequenceWindow::Before SequenceWindow::Replace(SequenceNumber number, Entry entry) {
  return Transition(number, MessageState::kInProgress,
                    [bits = Encode(entry)](uint64_t lap) { return lap | bits; });
}

SequenceWindow::Before SequenceWindow::Complete(SequenceNumber number) {
  const Before before =
      Transition(number, MessageState::kInProgress, [](uint64_t lap) { return lap + kOneLap; });
  if (before.state == MessageState::kInProgress) AdvanceTail();
  return before;
}

uint64_t SequenceWindow::LapOf(uint64_t position) const {
  return (position >> size_bits_) * kOneLap;
}

std::atomic<uint64_t>& SequenceWindow::SlotOf(uint64_t position) {
  return slots_[position & (slots_.size() - 1)];
}

uint64_t SequenceWindow::AdvanceTail() {
  uint64_t tail = tail_.load();
  while ((SlotOf(tail).load() & kLapMask) != LapOf(tail)) {
    if (tail_.compare_exchange_weak(tail, tail + 1)) ++tail;
  }
  return tail;
}

}  // namespace weft
