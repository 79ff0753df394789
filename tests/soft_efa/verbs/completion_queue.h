#pragma once

#include "tests/soft_efa/verbs/request_ids.h"
#include "tests/soft_efa/verbs/shared_memory.h"

namespace weft::soft_efa::verbs {

struct CompletionQueue : ibv_cq_ex, efadv_cq {
  static CompletionQueue& Of(efadv_cq* queue) { return *static_cast<CompletionQueue*>(queue); }
  static CompletionQueue& Of(ibv_cq_ex* queue) { return *static_cast<CompletionQueue*>(queue); }
  static CompletionQueue& Of(ibv_cq* queue) { return Of(reinterpret_cast<ibv_cq_ex*>(queue)); }
  explicit CompletionQueue(uint32_t size)
      : ibv_cq_ex{}, efadv_cq{}, entries(size), memory(CompletionQueueBytes(size)) {}

  const uint32_t entries;
  SharedMemory memory;
  // Held from ibv_start_poll to ibv_end_poll.
  std::mutex poll_mutex;
  uint32_t consumed = 0;
  Cqe current{};
  // The table to which the request id of `current` is returned. Null if it has no id.
  RequestIds* current_ids = nullptr;
};

}  // namespace weft::soft_efa::verbs
