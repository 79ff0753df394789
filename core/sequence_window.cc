#include "core/sequence_window.h"

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"

namespace weft {

absl::StatusOr<std::unique_ptr<SequenceWindow>> SequenceWindow::Create(size_t size) {
  if (!std::has_single_bit(size) || size > kMaxSize) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a message window must be a power of two from 1 to ", kMaxSize, ", not ", size));
  }
  return absl::WrapUnique(new SequenceWindow(size));
}

SequenceWindow::SequenceWindow(size_t size)
    : slots_(size), last_slot_(size - 1), lap_shift_(kLapShift - std::countr_zero(size)) {}

// Advances the tail first, as the thread that completed the oldest number may not have done so yet.
SequenceWindow::Location SequenceWindow::LocateBeyondTail(SequenceNumber number) {
  const uint64_t tail = AdvanceTail();
  const uint64_t distance = DistanceTo(number, tail);
  if (distance <= last_slot_) return {tail + distance, MessageState::kNotStarted};
  const bool behind = distance >= kSequenceSpace - slots_.size();
  return {0, behind ? MessageState::kCompleted : MessageState::kUnavailable};
}

}  // namespace weft
