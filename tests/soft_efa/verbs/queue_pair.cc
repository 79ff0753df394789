// Creating, modifying and destroying a queue pair.

#include "tests/soft_efa/verbs/queue_pair.h"

#include <bit>

#include "tests/soft_efa/verbs/completion_queue.h"
#include "tests/soft_efa/verbs/posting.h"

namespace weft::soft_efa::verbs {
namespace {

bool FitsDevice(const ibv_qp_cap& wanted) {
  return wanted.max_send_wr <= kMostSends && wanted.max_send_sge <= kPartsPerSend &&
         wanted.max_recv_sge != 0 && wanted.max_recv_sge <= kPartsPerReceive &&
         wanted.max_recv_wr <= kMostReceiveParts / wanted.max_recv_sge &&
         wanted.max_inline_data <= kInlineBytes;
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
  const QueuePairShape shape{std::bit_ceil(wanted.max_send_wr),
                             std::bit_ceil(wanted.max_recv_wr * wanted.max_recv_sge)};
  auto pair = std::make_unique<QueuePair>(shape);
  Context& context = Context::Of(ibvctx);
  const Answer answer = pair->memory.Share(context, {.opcode = Opcode::kCreateQueuePair,
                                                     .domain = attr_ex->pd->handle,
                                                     .shape = shape,
                                                     .send_queue = attr_ex->send_cq->handle,
                                                     .receive_queue = attr_ex->recv_cq->handle,
                                                     .unsolicited = unsolicited});
  if (answer.error != 0) return FailWith(answer.error);
  ibv_qp& base = pair->qp_base;
  base.context = ibvctx;
  base.qp_context = attr_ex->qp_context;
  base.pd = attr_ex->pd;
  base.send_cq = attr_ex->send_cq;
  base.recv_cq = attr_ex->recv_cq;
  base.qp_type = attr_ex->qp_type;
  base.handle = base.qp_num = pair->settings.object = answer.object;
  Context::Slot& slot = context.slot(base.qp_num);
  ++slot.generation;
  pair->sends = std::make_unique<RequestIds>(shape.sends, shape.sends, slot.generation);
  pair->receives = std::make_unique<RequestIds>(
      shape.receive_parts, shape.receive_parts / wanted.max_recv_sge, slot.generation);
  FillPostingCalls(*pair);
  slot.pair = pair.release();
  return &base;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return &QueuePair::Of(qp); }

// Only datagram endpoints use it.
ibv_qp* ibv_create_qp(ibv_pd*, ibv_qp_init_attr*) { return FailWith(EOPNOTSUPP); }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  Command& settings = QueuePair::Of(qp).settings;
  if ((attr_mask & IBV_QP_STATE) != 0) qp->state = attr->qp_state;
  if ((attr_mask & IBV_QP_QKEY) != 0) settings.queue_key = attr->qkey;
  if ((attr_mask & IBV_QP_RNR_RETRY) != 0) settings.retries = attr->rnr_retry;
  settings.ready = qp->state == IBV_QPS_RTR || qp->state == IBV_QPS_RTS;
  return Context::Of(qp->context).Call(settings).error;
}

int ibv_destroy_qp(ibv_qp* qp) {
  QueuePair& pair = QueuePair::Of(qp);
  Context& context = Context::Of(qp->context);
  context.slot(qp->qp_num).pair = nullptr;
  for (ibv_cq* queue : {qp->send_cq, qp->recv_cq}) {
    RequestIds*& current = CompletionQueue::Of(queue).current_ids;
    if (current == pair.sends.get() || current == pair.receives.get()) current = nullptr;
  }
  return context.Destroy(&pair, Opcode::kDestroyQueuePair, qp->qp_num);
}

int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, uint32_t flags) {
  const bool asks_for_caps = (flags & IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS) != 0;
  if (!asks_for_caps || !DeviceModel().ordered_128_bytes) return 0;
  return IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES;
}

int efadv_query_qp_wqs(ibv_qp* ibvqp, efadv_wq_attr* sq_attr, efadv_wq_attr* rq_attr,
                       uint32_t inlen) {
  const QueuePair& pair = QueuePair::Of(ibvqp);
  const QueuePairShape& shape = pair.shape;
  Doorbells* start = pair.memory.doorbells();
  CopyOut(DescribeWorkQueue(QueuePairShape::Sends(start), shape.sends, start->sent), sq_attr,
          inlen);
  CopyOut(DescribeWorkQueue(shape.Receives(start), shape.receive_parts, start->received), rq_attr,
          inlen);
  return 0;
}

}  // extern "C"

}  // namespace weft::soft_efa::verbs
