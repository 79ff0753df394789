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
  SendEntry entry;
  // The operation does not advance before this time.
  Instant due;
  NicName peer{};
  // When the operation first found its path silent.
  std::optional<Instant> unanswered_since{};
  // The offsets of the chunks that a read or write has yet to move.
  std::vector<uint32_t> chunks{};
  // How often the target had no receive posted (receiver not ready).
  uint32_t refusals = 0;
  // Set once the result is known. The completion follows at `due`.
  std::optional<Outcome> outcome{};
  // False if the local NIC rejected the WQE.
  bool departed = false;
};

struct Receive {
  uint16_t id;
  std::vector<Part> parts;
};

struct CompletionQueue {
  void Push(Completion completion, MistakeLog& mistakes);

  const Client* owner;
  Mapping memory;
  uint32_t entries;
  uint32_t produced = 0;
};

struct QueuePair {
  // Each pops the next posted work request, if there is one.
  std::optional<SendEntry> TakeSend();
  std::optional<Receive> TakeReceive();

  const Client* owner;
  uint32_t domain;
  uint16_t number;
  Mapping memory;
  QueuePairShape shape;
  uint32_t send_queue;
  uint32_t receive_queue;
  bool unsolicited;
  uint32_t queue_key = 0;
  uint32_t retries = kRetryForEver;
  bool ready = false;
  uint16_t sends_taken = 0;
  uint16_t receive_parts_taken = 0;
  std::list<Operation> operations{};
};

}  // namespace weft::soft_efa
