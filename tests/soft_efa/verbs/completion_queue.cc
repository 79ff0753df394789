#include "tests/soft_efa/verbs/completion_queue.h"

#include <endian.h>

#include <bit>

#include "tests/soft_efa/verbs/queue_pair.h"

namespace weft::soft_efa::verbs {
namespace {

template <typename Handle>
const Cqe& CurrentOf(Handle* queue) {
  return CompletionQueue::Of(queue).current;
}

ibv_wc_status StatusOf(CompletionStatus status) {
  switch (status) {
    case CompletionStatus::kSuccess:
      return IBV_WC_SUCCESS;
    case CompletionStatus::kFlushed:
      return IBV_WC_WR_FLUSH_ERR;
    case CompletionStatus::kReceiverNotReady:
      return IBV_WC_RNR_RETRY_EXC_ERR;
    // The provider goes by the vendor code.
    default:
      return IBV_WC_GENERAL_ERR;
  }
}

int ReadNextCqe(CompletionQueue& queue) {
  Doorbells* doorbells = queue.memory.doorbells();
  Cqe& slot = CqEntries(doorbells)[queue.consumed % queue.entries];
  const Cqe::Head head = std::atomic_ref(slot.head).load(std::memory_order_acquire);
  if (head.phase != PhaseOf(queue.consumed, queue.entries)) return ENOENT;
  queue.current = slot;
  doorbells->cq_consumed.store(++queue.consumed, std::memory_order_release);
  const QueuePair* qp = Context::Of(queue.context).slot(queue.current.qp_num).qp;
  if (qp == nullptr) return EINVAL;
  RequestIds& ids = head.queue_type == QueueType::kSend ? *qp->send_ids : *qp->recv_ids;
  if (!head.unsolicited && !ids.IsCurrentGeneration(head.id)) return EINVAL;
  queue.current_ids = head.unsolicited ? nullptr : &ids;
  queue.wr_id = head.unsolicited ? 0 : ids.WrIdOf(head.id);
  queue.status = StatusOf(head.status);
  return 0;
}

void ReturnCurrentId(CompletionQueue& queue) {
  if (RequestIds* ids = std::exchange(queue.current_ids, nullptr)) {
    const std::lock_guard lock(ids->mutex());
    ids->Return(queue.current.head.id);
  }
}

void SetPollOps(CompletionQueue& queue) {
  queue.start_poll = [](ibv_cq_ex* handle, ibv_poll_cq_attr*) {
    CompletionQueue& self = CompletionQueue::Of(handle);
    self.poll_mutex.lock();
    const int error = ReadNextCqe(self);
    if (error != 0) self.poll_mutex.unlock();
    return error;
  };
  queue.next_poll = [](ibv_cq_ex* handle) {
    CompletionQueue& self = CompletionQueue::Of(handle);
    ReturnCurrentId(self);
    return ReadNextCqe(self);
  };
  queue.end_poll = [](ibv_cq_ex* handle) {
    CompletionQueue& self = CompletionQueue::Of(handle);
    ReturnCurrentId(self);
    self.poll_mutex.unlock();
  };
}

void SetReadOps(CompletionQueue& queue) {
  // A read completes as a send, as it does with the real driver.
  queue.read_opcode = [](ibv_cq_ex* self) {
    const Cqe::Head head = CurrentOf(self).head;
    const bool writes = head.op_type == OpType::kWrite;
    if (head.queue_type == QueueType::kSend) return writes ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
    return writes ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  };
  queue.read_byte_len = [](ibv_cq_ex* self) -> uint32_t {
    const Cqe& current = CurrentOf(self);
    if (current.head.op_type != OpType::kWrite) return current.length;
    return uint32_t{current.length_hi} << 16 | current.length;
  };
  queue.read_vendor_err = [](ibv_cq_ex* self) {
    return static_cast<uint32_t>(CurrentOf(self).head.status);
  };
  queue.read_imm_data = [](ibv_cq_ex* self) -> __be32 {
    return htobe32(CurrentOf(self).immediate);
  };
  queue.read_qp_num = [](ibv_cq_ex* self) -> uint32_t { return CurrentOf(self).qp_num; };
  queue.read_src_qp = [](ibv_cq_ex* self) -> uint32_t { return CurrentOf(self).src_qp_num; };
  queue.read_slid = [](ibv_cq_ex* self) -> uint32_t { return CurrentOf(self).ah; };
  queue.read_sl = [](ibv_cq_ex*) -> uint8_t { return 0; };
  queue.read_wc_flags = [](ibv_cq_ex* self) -> unsigned {
    return CurrentOf(self).head.has_immediate ? IBV_WC_WITH_IMM : 0;
  };
  queue.wc_is_unsolicited = [](efadv_cq* self) -> bool { return CurrentOf(self).head.unsolicited; };
  queue.wc_read_sgid = [](efadv_cq* self, ibv_gid* gid) {
    if (CurrentOf(self).ah != kNoAh) return -ENOENT;
    std::ranges::copy(CurrentOf(self).src_gid, gid->raw);
    return 0;
  };
}

}  // namespace

extern "C" {

ibv_cq_ex* efadv_create_cq(ibv_context* ibvctx, ibv_cq_init_attr_ex* attr_ex, efadv_cq_init_attr*,
                           uint32_t) {
  if (attr_ex->channel != nullptr) return FailWith(EOPNOTSUPP);
  if (attr_ex->cqe == 0 || attr_ex->cqe > kMaxCqDepth) return FailWith(EINVAL);
  auto queue = std::make_unique<CompletionQueue>(std::bit_ceil(attr_ex->cqe));
  const Reply reply = queue->memory.MapAndCreate(
      Context::Of(ibvctx), {.opcode = Opcode::kCreateCompletionQueue, .length = queue->entries});
  if (reply.error != 0) return FailWith(reply.error);
  queue->context = ibvctx;
  queue->cq_context = attr_ex->cq_context;
  queue->handle = reply.object;
  queue->cqe = static_cast<int>(queue->entries);
  SetPollOps(*queue);
  SetReadOps(*queue);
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
  ours.buffer = reinterpret_cast<uint8_t*>(CqEntries(doorbells));
  ours.entry_size = sizeof(Cqe);
  ours.num_entries = queue.entries;
  ours.doorbell = RawDoorbell(doorbells->cq_consumed);
  CopyOut(ours, attr, inlen);
  return 0;
}

}  // extern "C"

}  // namespace weft::soft_efa::verbs
