#include "tests/soft_efa/device/queues.h"

namespace weft::soft_efa {

void CompletionQueue::Push(Cqe cqe, MistakeLog& mistakes) {
  // Like the hardware, a full CQ overwrites unread entries.
  if (!memory->read_directly && produced - memory->cq_consumed >= entries) {
    mistakes.Report(Mistake::kOverrun, owner->process, "a completion queue");
  }
  Cqe& slot = CqEntries(memory.get())[produced % entries];
  cqe.head.phase = PhaseOf(produced++, entries);
  constexpr size_t kHead = sizeof(Cqe::Head);
  std::memcpy(reinterpret_cast<std::byte*>(&slot) + kHead,
              reinterpret_cast<const std::byte*>(&cqe) + kHead, sizeof(Cqe) - kHead);
  std::atomic_ref(slot.head).store(cqe.head, std::memory_order_release);
}

std::optional<SendWqe> QueuePair::TakeSend() {
  if (sq_consumed == static_cast<uint16_t>(memory->sq_posted)) return std::nullopt;
  return QueuePairLayout::SendQueue(memory.get())[sq_consumed++ % layout.sq_depth];
}

std::optional<PostedReceive> QueuePair::TakeReceive() {
  PostedReceive receive{};
  while (rq_consumed != static_cast<uint16_t>(memory->rq_posted)) {
    const RecvWqe wqe = layout.RecvQueue(memory.get())[rq_consumed++ % layout.rq_depth];
    receive.id = wqe.id;
    receive.sges.push_back({wqe.length, wqe.key, wqe.address});
    if (wqe.last) return receive;
  }
  return std::nullopt;
}

}  // namespace weft::soft_efa
