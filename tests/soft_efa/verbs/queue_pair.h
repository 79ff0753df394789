#pragma once

#include "tests/soft_efa/verbs/request_ids.h"
#include "tests/soft_efa/verbs/shared_memory.h"

namespace weft::soft_efa::verbs {

struct QueuePair : ibv_qp_ex {
  static QueuePair& Of(ibv_qp_ex* pair) { return *static_cast<QueuePair*>(pair); }
  static QueuePair& Of(ibv_qp* pair) { return Of(reinterpret_cast<ibv_qp_ex*>(pair)); }
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): its maker sets the type.
  explicit QueuePair(QueuePairShape sizes) : ibv_qp_ex{}, shape(sizes), memory(sizes.Bytes()) {}

  const QueuePairShape shape;
  SharedMemory memory;
  // Accumulates the attributes that ibv_modify_qp has set.
  Command settings{.opcode = Opcode::kModifyQueuePair};
  std::unique_ptr<RequestIds> sends;
  std::unique_ptr<RequestIds> receives;

  // The WQEs built since ibv_wr_start. After an error, further WQEs are built in `discarded`.
  std::vector<SendEntry> batch;
  int batch_error = 0;
  SendEntry discarded{};
};

}  // namespace weft::soft_efa::verbs
