#pragma once

#include "tests/soft_efa/verbs/request_ids.h"
#include "tests/soft_efa/verbs/shared_memory.h"

namespace weft::soft_efa::verbs {

struct QueuePair : ibv_qp_ex {
  static QueuePair& Of(ibv_qp_ex* qp) { return *static_cast<QueuePair*>(qp); }
  static QueuePair& Of(ibv_qp* qp) { return Of(reinterpret_cast<ibv_qp_ex*>(qp)); }
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): its maker sets the type.
  explicit QueuePair(QueuePairLayout sizes) : ibv_qp_ex{}, layout(sizes), memory(sizes.Bytes()) {}

  const QueuePairLayout layout;
  SharedMemory memory;
  // Accumulates the attributes that ibv_modify_qp has set.
  Command modify_command{.opcode = Opcode::kModifyQueuePair};
  std::unique_ptr<RequestIds> send_ids;
  std::unique_ptr<RequestIds> recv_ids;

  // The WQEs built since ibv_wr_start. After an error, further WQEs are built in `discarded`.
  std::vector<SendWqe> batch;
  int batch_error = 0;
  SendWqe discarded{};
};

}  // namespace weft::soft_efa::verbs
