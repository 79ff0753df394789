#include "tests/soft_efa/verbs/completion_queue.h"

#include <endian.h>

#include <bit>

#include "tests/soft_efa/verbs/queue_pair.h"

namespace weft::soft_efa::verbs {
namespace {

template <typename Handle>
const Completion& CurrentOf(Handle* queue) {
  return CompletionQueue::Of(queue).current;
}

ibv_wc_status StatusOf(Outcome outcome) {
  switch (outcome) {
    case Outcome::kDone:
      return IBV_WC_SUCCESS;
    case Outcome::kFlushed:
      return IBV_WC_WR_FLUSH_ERR;
    case Outcome::kNoReceive:
      return IBV_WC_RNR_RETRY_EXC_ERR;
    // The provider goes by the vendor code.
    default:
      return IBV_WC_GENERAL_ERR;
  }
}

int ReadNext(CompletionQueue& queue) {
  Doorbells* doorbells = queue.memory.doorbells();
  Completion& slot = Completions(doorbells)[queue.consumed % queue.entries];
  const Completion::Head head = std::atomic_ref(slot.head).load(std::memory_order_acquire);
  if (head.phase != PhaseOf(queue.consumed, queue.entries)) return ENOENT;
  queue.current = slot;
  doorbells->consumed.store(++queue.consumed, std::memory_order_release);
  const QueuePair* pair = Context::Of(queue.context).slot(queue.current.queue_pair).pair;
  if (pair == nullptr) return EINVAL;
  RequestIds& ids = head.side == Side::kSend ? *pair->sends : *pair->receives;
  if (!head.unsolicited && !ids.IsOurs(head.id)) return EINVAL;
  queue.current_ids = head.unsolicited ? nullptr : &ids;
  queue.wr_id = head.unsolicited ? 0 : ids.IdOf(head.id);
  queue.status = StatusOf(head.outcome);
  return 0;
}

void ReturnCurrentId(CompletionQueue& queue) {
  if (RequestIds* ids = std::exchange(queue.current_ids, nullptr)) {
    const std::lock_guard lock(ids->mutex());
    ids->Return(queue.current.head.id);
  }
}

void FillPollingCalls(CompletionQueue& queue) {
  queue.start_poll = [](ibv_cq_ex* handle, ibv_poll_cq_attr*) {
    CompletionQueue& self = CompletionQueue::Of(handle);
    self.polling.lock();
    const int error = ReadNext(self);
    if (error != 0) self.polling.unlock();
    return error;
  };
  queue.next_poll = [](ibv_cq_ex* handle) {
    CompletionQueue& self = CompletionQueue::Of(handle);
    ReturnCurrentId(self);
    return ReadNext(self);
  };
  queue.end_poll = [](ibv_cq_ex* handle) {
    CompletionQueue& self = CompletionQueue::Of(handle);
    ReturnCurrentId(self);
    self.polling.unlock();
  };
}

void FillReadingCalls(CompletionQueue& queue) {
  // A read completes as a send, as it does with the real driver.
  queue.read_opcode = [](ibv_cq_ex* self) {
    const Completion::Head head = CurrentOf(self).head;
    const bool writes = head.kind == Kind::kWrite;
    if (head.side == Side::kSend) return writes ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
    return writes ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  };
  queue.read_byte_len = [](ibv_cq_ex* self) -> uint32_t {
    const Completion& current = CurrentOf(self);
    if (current.head.kind != Kind::kWrite) return current.length;
    return uint32_t{current.length_above_16_bits} << 16 | current.length;
  };
  queue.read_vendor_err = [](ibv_cq_ex* self) {
    return static_cast<uint32_t>(CurrentOf(self).head.outcome);
  };
  queue.read_imm_data = [](ibv_cq_ex* self) -> __be32 {
    return htobe32(CurrentOf(self).immediate);
  };
  queue.read_qp_num = [](ibv_cq_ex* self) -> uint32_t { return CurrentOf(self).queue_pair; };
  queue.read_src_qp = [](ibv_cq_ex* self) -> uint32_t { return CurrentOf(self).source_queue_pair; };
  queue.read_slid = [](ibv_cq_ex* self) -> uint32_t { return CurrentOf(self).handle; };
  queue.read_sl = [](ibv_cq_ex*) -> uint8_t { return 0; };
  queue.read_wc_flags = [](ibv_cq_ex* self) -> unsigned {
    return CurrentOf(self).head.has_immediate ? IBV_WC_WITH_IMM : 0;
  };
  queue.wc_is_unsolicited = [](efadv_cq* self) -> bool { return CurrentOf(self).head.unsolicited; };
  queue.wc_read_sgid = [](efadv_cq* self, ibv_gid* gid) {
    if (CurrentOf(self).handle != kNoHandle) return -ENOENT;
    std::ranges::copy(CurrentOf(self).source, gid->raw);
    return 0;
  };
}

}  // namespace

extern "C" {

ibv_cq_ex* efadv_create_cq(ibv_context* ibvctx, ibv_cq_init_attr_ex* attr_ex, efadv_cq_init_attr*,
                           uint32_t) {
  if (attr_ex->channel != nullptr) return FailWith(EOPNOTSUPP);
  if (attr_ex->cqe == 0 || attr_ex->cqe > kMostCompletions) return FailWith(EINVAL);
  auto queue = std::make_unique<CompletionQueue>(std::bit_ceil(attr_ex->cqe));
  const Answer answer = queue->memory.Share(
      Context::Of(ibvctx), {.opcode = Opcode::kCreateCompletionQueue, .length = queue->entries});
  if (answer.error != 0) return FailWith(answer.error);
  queue->context = ibvctx;
  queue->cq_context = attr_ex->cq_context;
  queue->handle = answer.object;
  queue->cqe = static_cast<int>(queue->entries);
  FillPollingCalls(*queue);
  FillReadingCalls(*queue);
  return queue.release();
}

efadv_cq* efadv_cq_from_ibv_cq_ex(ibv_cq_ex* ibvcqx) { return &CompletionQueue::Of(ibvcqx); }

int ibv_destroy_cq(ibv_cq* cq) {
  return Context::Of(cq->context)
      .Destroy(&CompletionQueue::Of(cq), Opcode::kDestroyCompletionQueue, cq->handle);
}

ibv_cq* ibv_create_cq(ibv_context*, int, void*, ibv_comp_channel*, int) {
  return FailWith(EOPNOTSUPP);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context*) { return FailWith(EOPNOTSUPP); }

int efadv_query_cq(ibv_cq* ibvcq, efadv_cq_attr* attr, uint32_t inlen) {
  const CompletionQueue& queue = CompletionQueue::Of(ibvcq);
  Doorbells* doorbells = queue.memory.doorbells();
  doorbells->read_directly = true;
  efadv_cq_attr ours{};
  ours.buffer = reinterpret_cast<uint8_t*>(Completions(doorbells));
  ours.entry_size = sizeof(Completion);
  ours.num_entries = queue.entries;
  ours.doorbell = RawDoorbell(doorbells->consumed);
  CopyOut(ours, attr, inlen);
  return 0;
}

}  // extern "C"

}  // namespace weft::soft_efa::verbs
