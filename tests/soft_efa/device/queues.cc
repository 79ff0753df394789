#include "tests/soft_efa/device/queues.h"

namespace weft::soft_efa {

void CompletionQueue::Push(Completion completion, MistakeLog& mistakes) {
  // Like the hardware, a full CQ overwrites unread entries.
  if (!memory->read_directly && produced - memory->consumed >= entries) {
    mistakes.Report(Mistake::kOverrun, owner->process, "a completion queue");
  }
  Completion& slot = Completions(memory.get())[produced % entries];
  completion.head.phase = PhaseOf(produced++, entries);
  constexpr size_t kHead = sizeof(Completion::Head);
  std::memcpy(reinterpret_cast<std::byte*>(&slot) + kHead,
              reinterpret_cast<const std::byte*>(&completion) + kHead, sizeof(Completion) - kHead);
  std::atomic_ref(slot.head).store(completion.head, std::memory_order_release);
}

std::optional<SendEntry> QueuePair::TakeSend() {
  if (sends_taken == static_cast<uint16_t>(memory->sent)) return std::nullopt;
  return QueuePairShape::Sends(memory.get())[sends_taken++ % shape.sends];
}

std::optional<Receive> QueuePair::TakeReceive() {
  Receive receive{};
  while (receive_parts_taken != static_cast<uint16_t>(memory->received)) {
    const ReceiveEntry entry =
        shape.Receives(memory.get())[receive_parts_taken++ % shape.receive_parts];
    receive.id = entry.id;
    receive.parts.push_back({entry.length, entry.key, entry.address});
    if (entry.last) return receive;
  }
  return std::nullopt;
}

}  // namespace weft::soft_efa
