#pragma once

#include <list>
#include <optional>
#include <vector>

#include "core/clock.h"
#include "tests/soft_efa/device/client.h"

// The device's side of the queues.

namespace weft::soft_efa {

// A send, read or write between its doorbell and its completion.
struct Operation {
  SendWqe wqe;
  // The operation does not advance before this time.
  Instant due;
  NicName peer{};
  // When the operation first found its path silent.
  std::optional<Instant> silent_since{};
  // The offsets of the chunks that a read or write has yet to move.
  std::vector<uint32_t> chunks{};
  // How often the target had no receive posted (receiver not ready).
  uint32_t rnr_count = 0;
  // Set once the result is known. The completion follows at `due`.
  std::optional<CompletionStatus> status{};
  // False if the local NIC rejected the WQE.
  bool transmitted = false;
};

struct PostedReceive {
  uint16_t id;
  std::vector<Sge> sges;
};

struct CompletionQueue {
  void Push(Cqe cqe, MistakeLog& mistakes);

  const Client* owner;
  Mapping memory;
  uint32_t entries;
  uint32_t produced = 0;
};

struct QueuePair {
  // Each pops the next posted work request, if there is one.
  std::optional<SendWqe> TakeSend();
  std::optional<PostedReceive> TakeReceive();

  const Client* owner;
  uint32_t domain;
  uint16_t number;
  Mapping memory;
  QueuePairLayout layout;
  uint32_t send_cq;
  uint32_t recv_cq;
  bool unsolicited;
  uint32_t qkey = 0;
  uint32_t rnr_retries = kInfiniteRnrRetries;
  bool ready = false;
  uint16_t sq_consumed = 0;
  uint16_t rq_consumed = 0;
  std::list<Operation> operations{};
};

}  // namespace weft::soft_efa
