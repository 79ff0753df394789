// Creating, modifying and destroying a queue pair.

#include "tests/soft_efa/verbs/queue_pair.h"

#include <bit>

#include "tests/soft_efa/verbs/completion_queue.h"
#include "tests/soft_efa/verbs/posting.h"

namespace weft::soft_efa::verbs {
namespace {

bool FitsDevice(const ibv_qp_cap& wanted) {
  return wanted.max_send_wr <= kMaxSqDepth && wanted.max_send_sge <= kMaxSendSges &&
         wanted.max_recv_sge != 0 && wanted.max_recv_sge <= kMaxRecvSges &&
         wanted.max_recv_wr <= kMaxRqDepth / wanted.max_recv_sge &&
         wanted.max_inline_data <= kMaxInlineSize;
}

template <typename Entry>
efadv_wq_attr DescribeWorkQueue(Entry* entries, uint32_t count, std::atomic<uint32_t>& doorbell) {
  efadv_wq_attr described{};
  described.buffer = reinterpret_cast<uint8_t*>(entries);
  described.entry_size = sizeof(Entry);
  described.num_entries = described.max_batch = count;
  described.doorbell = RawDoorbell(doorbell);
  return described;
}

}  // namespace

extern "C" {

ibv_qp* efadv_create_qp_ex(ibv_context* ibvctx, ibv_qp_init_attr_ex* attr_ex,
                           efadv_qp_init_attr* efa_attr, uint32_t) {
  const ibv_qp_cap& wanted = attr_ex->cap;
  const bool unsolicited = (efa_attr->flags & EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV) != 0;
  if (unsolicited && !DeviceModel().unsolicited_writes) return FailWith(EOPNOTSUPP);
  if (!FitsDevice(wanted)) return FailWith(EINVAL);
  const QueuePairLayout layout{std::bit_ceil(wanted.max_send_wr),
                               std::bit_ceil(wanted.max_recv_wr * wanted.max_recv_sge)};
  auto queue_pair = std::make_unique<QueuePair>(layout);
  Context& context = Context::Of(ibvctx);
  const Reply reply = queue_pair->memory.MapAndCreate(context, {.opcode = Opcode::kCreateQueuePair,
                                                                .domain = attr_ex->pd->handle,
                                                                .layout = layout,
                                                                .send_cq = attr_ex->send_cq->handle,
                                                                .recv_cq = attr_ex->recv_cq->handle,
                                                                .unsolicited = unsolicited});
  if (reply.error != 0) return FailWith(reply.error);
  ibv_qp& base = queue_pair->qp_base;
  base.context = ibvctx;
  base.qp_context = attr_ex->qp_context;
  base.pd = attr_ex->pd;
  base.send_cq = attr_ex->send_cq;
  base.recv_cq = attr_ex->recv_cq;
  base.qp_type = attr_ex->qp_type;
  base.handle = base.qp_num = queue_pair->modify_command.object = reply.object;
  Context::Slot& slot = context.slot(base.qp_num);
  ++slot.generation;
  queue_pair->send_ids =
      std::make_unique<RequestIds>(layout.sq_depth, layout.sq_depth, slot.generation);
  queue_pair->recv_ids = std::make_unique<RequestIds>(
      layout.rq_depth, layout.rq_depth / wanted.max_recv_sge, slot.generation);
  SetPostOps(*queue_pair);
  slot.qp = queue_pair.release();
  return &base;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return &QueuePair::Of(qp); }

// Only datagram endpoints use it.
ibv_qp* ibv_create_qp(ibv_pd*, ibv_qp_init_attr*) { return FailWith(EOPNOTSUPP); }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  Command& settings = QueuePair::Of(qp).modify_command;
  if ((attr_mask & IBV_QP_STATE) != 0) qp->state = attr->qp_state;
  if ((attr_mask & IBV_QP_QKEY) != 0) settings.qkey = attr->qkey;
  if ((attr_mask & IBV_QP_RNR_RETRY) != 0) settings.rnr_retries = attr->rnr_retry;
  settings.ready = qp->state == IBV_QPS_RTR || qp->state == IBV_QPS_RTS;
  return Context::Of(qp->context).Call(settings).error;
}

int ibv_destroy_qp(ibv_qp* qp) {
  QueuePair& queue_pair = QueuePair::Of(qp);
  Context& context = Context::Of(qp->context);
  context.slot(qp->qp_num).qp = nullptr;
  for (ibv_cq* cq_handle : {qp->send_cq, qp->recv_cq}) {
    RequestIds*& current = CompletionQueue::Of(cq_handle).current_ids;
    if (current == queue_pair.send_ids.get() || current == queue_pair.recv_ids.get())
      current = nullptr;
  }
  return context.Destroy(&queue_pair, Opcode::kDestroyQueuePair, qp->qp_num);
}

int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, uint32_t flags) {
  const bool wants_caps = (flags & IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS) != 0;
  if (!wants_caps || !DeviceModel().ordered_128_bytes) return 0;
  return IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES;
}

int efadv_query_qp_wqs(ibv_qp* ibvqp, efadv_wq_attr* sq_attr, efadv_wq_attr* rq_attr,
                       uint32_t inlen) {
  const QueuePair& queue_pair = QueuePair::Of(ibvqp);
  const QueuePairLayout& layout = queue_pair.layout;
  Doorbells* start = queue_pair.memory.doorbells();
  CopyOut(DescribeWorkQueue(QueuePairLayout::SendQueue(start), layout.sq_depth, start->sq_posted),
          sq_attr, inlen);
  CopyOut(DescribeWorkQueue(layout.RecvQueue(start), layout.rq_depth, start->rq_posted), rq_attr,
          inlen);
  return 0;
}

}  // extern "C"

}  // namespace weft::soft_efa::verbs
