#include "tests/soft_efa/verbs/posting.h"

#include <endian.h>

#include <bit>
#include <span>

#include "tests/soft_efa/verbs/queue_pair.h"

namespace weft::soft_efa::verbs {
namespace {

void StartBatch(ibv_qp_ex* handle) {
  QueuePair& qp = QueuePair::Of(handle);
  qp.send_ids->mutex().lock();
  qp.batch_error = 0;
}

void AbortBatch(ibv_qp_ex* handle) {
  QueuePair& qp = QueuePair::Of(handle);
  for (const SendWqe& wqe : qp.batch) qp.send_ids->Return(wqe.id);
  qp.batch.clear();
  qp.send_ids->mutex().unlock();
}

int CompleteBatch(ibv_qp_ex* handle) {
  QueuePair& qp = QueuePair::Of(handle);
  if (const int error = qp.batch_error) {
    AbortBatch(handle);
    return error;
  }
  Doorbells* doorbells = qp.memory.doorbells();
  uint32_t posted = doorbells->sq_posted;
  for (const SendWqe& wqe : qp.batch) {
    QueuePairLayout::SendQueue(doorbells)[posted++ % qp.layout.sq_depth] = wqe;
  }
  doorbells->sq_posted = posted;
  qp.batch.clear();
  qp.send_ids->mutex().unlock();
  return 0;
}

SendWqe& BeginWqe(ibv_qp_ex* handle, OpType op_type) {
  QueuePair& qp = QueuePair::Of(handle);
  if (qp.qp_base.state != IBV_QPS_RTS) qp.batch_error = EINVAL;
  if (qp.batch_error == 0 && qp.send_ids->full()) qp.batch_error = ENOMEM;
  if (qp.batch_error != 0) return qp.discarded = {};
  return qp.batch.emplace_back(SendWqe{.id = qp.send_ids->Take(qp.wr_id), .op_type = op_type});
}

SendWqe& CurrentWqe(ibv_qp_ex* handle) {
  QueuePair& qp = QueuePair::Of(handle);
  return qp.batch_error != 0 ? qp.discarded : qp.batch.back();
}

template <OpType kOpType>
void BeginRdma(ibv_qp_ex* qp, uint32_t key, uint64_t address) {
  BeginWqe(qp, kOpType).sges[0] = {0, key, address};
}

void SetImmediate(SendWqe& wqe, __be32 immediate) {
  wqe.has_immediate = true;
  wqe.immediate = be32toh(immediate);
}

void SetSges(ibv_qp_ex* qp, size_t count, const ibv_sge* sges) {
  SendWqe& wqe = CurrentWqe(qp);
  const size_t first = wqe.op_type == OpType::kSend ? 0 : 1;
  if (first + count > kMaxSendSges) {
    QueuePair::Of(qp).batch_error = EINVAL;
    return;
  }
  wqe.count = static_cast<uint16_t>(count);
  for (size_t i = 0; i < count; ++i) {
    wqe.sges[first + i] = {sges[i].length, sges[i].lkey, sges[i].addr};
  }
  if (first != 0) wqe.sges[0].length = wqe.sges[1].length;
}

void AppendInline(ibv_qp_ex* qp, void* bytes, size_t length) {
  SendWqe& wqe = CurrentWqe(qp);
  if (wqe.op_type != OpType::kSend || wqe.count + length > kMaxInlineSize) {
    QueuePair::Of(qp).batch_error = EINVAL;
    return;
  }
  wqe.is_inline = true;
  std::copy_n(static_cast<const std::byte*>(bytes), length, wqe.bytes.begin() + wqe.count);
  wqe.count = static_cast<uint16_t>(wqe.count + length);
}

void SetUdAddress(ibv_qp_ex* qp, ibv_ah* handle, uint32_t number, uint32_t key) {
  SendWqe& wqe = CurrentWqe(qp);
  wqe.ah = static_cast<uint16_t>(handle->handle);
  wqe.dest_qp_num = static_cast<uint16_t>(number);
  wqe.qkey = key;
}

int PostOneSend(QueuePair& qp, const ibv_send_wr& request) {
  if (request.opcode != IBV_WR_SEND) return EINVAL;
  StartBatch(&qp);
  qp.wr_id = request.wr_id;
  BeginWqe(&qp, OpType::kSend);
  const std::span sges(request.sg_list, static_cast<size_t>(request.num_sge));
  if ((request.send_flags & IBV_SEND_INLINE) == 0) {
    SetSges(&qp, sges.size(), sges.data());
  } else {
    for (const ibv_sge& sge : sges) {
      AppendInline(&qp, std::bit_cast<void*>(sge.addr), sge.length);
    }
  }
  SetUdAddress(&qp, request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey);
  return CompleteBatch(&qp);
}

int PostOneReceive(QueuePair& qp, const ibv_recv_wr& request) {
  const std::lock_guard lock(qp.recv_ids->mutex());
  const std::span sges(request.sg_list, static_cast<size_t>(request.num_sge));
  if (qp.qp_base.state == IBV_QPS_RESET || sges.size() > kMaxRecvSges) return EINVAL;
  if (qp.recv_ids->full()) return ENOMEM;
  const uint16_t id = qp.recv_ids->Take(request.wr_id);
  Doorbells* doorbells = qp.memory.doorbells();
  uint32_t posted = doorbells->rq_posted;
  for (const ibv_sge& sge : sges) {
    qp.layout.RecvQueue(doorbells)[posted++ % qp.layout.rq_depth] = {
        .address = sge.addr,
        .id = id,
        .length = static_cast<uint16_t>(std::min<uint32_t>(sge.length, UINT16_MAX)),
        .key = sge.lkey & RecvWqe::kKeyMask,
        .first = &sge == &sges.front(),
        .last = &sge == &sges.back()};
  }
  doorbells->rq_posted = posted;
  return 0;
}

template <typename Request>
int PostEach(int (*post)(QueuePair&, const Request&), ibv_qp* handle, Request* request,
             Request** bad_wr) {
  for (; request != nullptr; request = request->next) {
    if (const int error = post(QueuePair::Of(handle), *request)) {
      *bad_wr = request;
      return error;
    }
  }
  return 0;
}

}  // namespace

void SetPostOps(ibv_qp_ex& qp) {
  qp.wr_start = StartBatch;
  qp.wr_complete = CompleteBatch;
  qp.wr_abort = AbortBatch;
  qp.wr_send = [](ibv_qp_ex* self) { BeginWqe(self, OpType::kSend); };
  qp.wr_send_imm = [](ibv_qp_ex* self, __be32 value) {
    SetImmediate(BeginWqe(self, OpType::kSend), value);
  };
  qp.wr_rdma_read = BeginRdma<OpType::kRead>;
  qp.wr_rdma_write = BeginRdma<OpType::kWrite>;
  qp.wr_rdma_write_imm = [](ibv_qp_ex* self, uint32_t key, uint64_t address, __be32 value) {
    BeginRdma<OpType::kWrite>(self, key, address);
    SetImmediate(CurrentWqe(self), value);
  };
  qp.wr_set_sge_list = SetSges;
  qp.wr_set_sge = [](ibv_qp_ex* self, uint32_t key, uint64_t address, uint32_t length) {
    const ibv_sge sge{address, length, key};
    SetSges(self, 1, &sge);
  };
  qp.wr_set_inline_data = AppendInline;
  qp.wr_set_inline_data_list = [](ibv_qp_ex* self, size_t count, const ibv_data_buf* sges) {
    for (const ibv_data_buf& sge : std::span(sges, count)) {
      AppendInline(self, sge.addr, sge.length);
    }
  };
  qp.wr_set_ud_addr = SetUdAddress;
}

int PostSends(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** bad_wr) {
  return PostEach(PostOneSend, handle, request, bad_wr);
}

int PostReceives(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** bad_wr) {
  return PostEach(PostOneReceive, handle, request, bad_wr);
}

}  // namespace weft::soft_efa::verbs
