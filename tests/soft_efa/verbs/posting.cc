#include "tests/soft_efa/verbs/posting.h"

#include <endian.h>

#include <bit>
#include <span>

#include "tests/soft_efa/verbs/queue_pair.h"

namespace weft::soft_efa::verbs {
namespace {

void StartBatch(ibv_qp_ex* handle) {
  QueuePair& pair = QueuePair::Of(handle);
  pair.sends->mutex().lock();
  pair.batch_error = 0;
}

void AbortBatch(ibv_qp_ex* handle) {
  QueuePair& pair = QueuePair::Of(handle);
  for (const SendEntry& entry : pair.batch) pair.sends->Return(entry.id);
  pair.batch.clear();
  pair.sends->mutex().unlock();
}

int CompleteBatch(ibv_qp_ex* handle) {
  QueuePair& pair = QueuePair::Of(handle);
  if (const int error = pair.batch_error) {
    AbortBatch(handle);
    return error;
  }
  Doorbells* doorbells = pair.memory.doorbells();
  uint32_t posted = doorbells->sent;
  for (const SendEntry& entry : pair.batch) {
    QueuePairShape::Sends(doorbells)[posted++ % pair.shape.sends] = entry;
  }
  doorbells->sent = posted;
  pair.batch.clear();
  pair.sends->mutex().unlock();
  return 0;
}

SendEntry& BeginEntry(ibv_qp_ex* handle, Kind kind) {
  QueuePair& pair = QueuePair::Of(handle);
  if (pair.qp_base.state != IBV_QPS_RTS) pair.batch_error = EINVAL;
  if (pair.batch_error == 0 && pair.sends->full()) pair.batch_error = ENOMEM;
  if (pair.batch_error != 0) return pair.discarded = {};
  return pair.batch.emplace_back(SendEntry{.id = pair.sends->Take(pair.wr_id), .kind = kind});
}

SendEntry& CurrentEntry(ibv_qp_ex* handle) {
  QueuePair& pair = QueuePair::Of(handle);
  return pair.batch_error != 0 ? pair.discarded : pair.batch.back();
}

template <Kind kKind>
void BeginRdma(ibv_qp_ex* pair, uint32_t key, uint64_t address) {
  BeginEntry(pair, kKind).parts[0] = {0, key, address};
}

void SetImmediate(SendEntry& entry, __be32 immediate) {
  entry.has_immediate = true;
  entry.immediate = be32toh(immediate);
}

void SetParts(ibv_qp_ex* pair, size_t count, const ibv_sge* parts) {
  SendEntry& entry = CurrentEntry(pair);
  const size_t first = entry.kind == Kind::kSend ? 0 : 1;
  if (first + count > kPartsPerSend) {
    QueuePair::Of(pair).batch_error = EINVAL;
    return;
  }
  entry.count = static_cast<uint16_t>(count);
  for (size_t i = 0; i < count; ++i) {
    entry.parts[first + i] = {parts[i].length, parts[i].lkey, parts[i].addr};
  }
  if (first != 0) entry.parts[0].length = entry.parts[1].length;
}

void AppendInline(ibv_qp_ex* pair, void* bytes, size_t length) {
  SendEntry& entry = CurrentEntry(pair);
  if (entry.kind != Kind::kSend || entry.count + length > kInlineBytes) {
    QueuePair::Of(pair).batch_error = EINVAL;
    return;
  }
  entry.is_inline = true;
  std::copy_n(static_cast<const std::byte*>(bytes), length, entry.bytes.begin() + entry.count);
  entry.count = static_cast<uint16_t>(entry.count + length);
}

void SetTarget(ibv_qp_ex* pair, ibv_ah* handle, uint32_t number, uint32_t key) {
  SendEntry& entry = CurrentEntry(pair);
  entry.handle = static_cast<uint16_t>(handle->handle);
  entry.queue_pair = static_cast<uint16_t>(number);
  entry.queue_key = key;
}

int PostOneSend(QueuePair& pair, const ibv_send_wr& request) {
  if (request.opcode != IBV_WR_SEND) return EINVAL;
  StartBatch(&pair);
  pair.wr_id = request.wr_id;
  BeginEntry(&pair, Kind::kSend);
  const std::span parts(request.sg_list, static_cast<size_t>(request.num_sge));
  if ((request.send_flags & IBV_SEND_INLINE) == 0) {
    SetParts(&pair, parts.size(), parts.data());
  } else {
    for (const ibv_sge& part : parts) {
      AppendInline(&pair, std::bit_cast<void*>(part.addr), part.length);
    }
  }
  SetTarget(&pair, request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey);
  return CompleteBatch(&pair);
}

int PostOneReceive(QueuePair& pair, const ibv_recv_wr& request) {
  const std::lock_guard lock(pair.receives->mutex());
  const std::span parts(request.sg_list, static_cast<size_t>(request.num_sge));
  if (pair.qp_base.state == IBV_QPS_RESET || parts.size() > kPartsPerReceive) return EINVAL;
  if (pair.receives->full()) return ENOMEM;
  const uint16_t id = pair.receives->Take(request.wr_id);
  Doorbells* doorbells = pair.memory.doorbells();
  uint32_t posted = doorbells->received;
  for (const ibv_sge& part : parts) {
    pair.shape.Receives(doorbells)[posted++ % pair.shape.receive_parts] = {
        .address = part.addr,
        .id = id,
        .length = static_cast<uint16_t>(std::min<uint32_t>(part.length, UINT16_MAX)),
        .key = part.lkey & ReceiveEntry::kKeyMask,
        .first = &part == &parts.front(),
        .last = &part == &parts.back()};
  }
  doorbells->received = posted;
  return 0;
}

template <typename Request>
int PostEach(int (*post)(QueuePair&, const Request&), ibv_qp* handle, Request* request,
             Request** refused) {
  for (; request != nullptr; request = request->next) {
    if (const int error = post(QueuePair::Of(handle), *request)) {
      *refused = request;
      return error;
    }
  }
  return 0;
}

}  // namespace

void FillPostingCalls(ibv_qp_ex& pair) {
  pair.wr_start = StartBatch;
  pair.wr_complete = CompleteBatch;
  pair.wr_abort = AbortBatch;
  pair.wr_send = [](ibv_qp_ex* self) { BeginEntry(self, Kind::kSend); };
  pair.wr_send_imm = [](ibv_qp_ex* self, __be32 value) {
    SetImmediate(BeginEntry(self, Kind::kSend), value);
  };
  pair.wr_rdma_read = BeginRdma<Kind::kRead>;
  pair.wr_rdma_write = BeginRdma<Kind::kWrite>;
  pair.wr_rdma_write_imm = [](ibv_qp_ex* self, uint32_t key, uint64_t address, __be32 value) {
    BeginRdma<Kind::kWrite>(self, key, address);
    SetImmediate(CurrentEntry(self), value);
  };
  pair.wr_set_sge_list = SetParts;
  pair.wr_set_sge = [](ibv_qp_ex* self, uint32_t key, uint64_t address, uint32_t length) {
    const ibv_sge part{address, length, key};
    SetParts(self, 1, &part);
  };
  pair.wr_set_inline_data = AppendInline;
  pair.wr_set_inline_data_list = [](ibv_qp_ex* self, size_t count, const ibv_data_buf* parts) {
    for (const ibv_data_buf& part : std::span(parts, count)) {
      AppendInline(self, part.addr, part.length);
    }
  };
  pair.wr_set_ud_addr = SetTarget;
}

int PostSends(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** refused) {
  return PostEach(PostOneSend, handle, request, refused);
}

int PostReceives(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** refused) {
  return PostEach(PostOneReceive, handle, request, refused);
}

}  // namespace weft::soft_efa::verbs
