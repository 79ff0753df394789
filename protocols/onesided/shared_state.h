#pragma once

#include <memory>
#include <vector>

#include "core/inflight_set.h"
#include "core/local_freelist.h"
#include "protocols/base/deferred_queue.h"
#include "protocols/onesided/completion_batch.h"
#include "protocols/onesided/rma_initiator.h"

namespace weft::onesided {

class Connection;
class OpDispatcher;

// A Transport::Flush call that is waiting.
struct PendingFlush {
  // Null for all peers.
  const OpDispatcher* dispatcher = nullptr;
  // The flush waits for the operations with lower serials.
  uint64_t serial_limit = 0;
  size_t remaining = 0;
};

// State shared by all connections of one transport.
struct SharedState : NonMovable {
  SharedState(const WorkerResources& worker_resources, const RegionTable& own_regions,
              Freelist<Op> op_list, Freelist<rma::Stripe> stripe_list)
      : resources(worker_resources),
        regions(own_regions),
        rma{worker_resources, {worker_resources, std::move(stripe_list), RmaInitiator::kCall}},
        op_pool(std::move(op_list)) {}

  const WorkerResources& resources;
  const RegionTable& regions;
  std::unique_ptr<CompletionBatch> batch = std::make_unique<CompletionBatch>();

  RmaInitiator::Shared rma;
  LocalFreelist<Op> op_pool;
  InflightSet<Op> ops;
  uint64_t next_serial = 0;
  // When `ops` was last scanned for ages. One scan serves all peers.
  Instant backlog_collected_at;
  std::vector<PendingFlush*> flushes;
  // The first failure since the last flush of all peers.
  absl::Status unflushed_failure;

  DeferredQueue<Connection*> deferred_connections{resources.engine.deferred_count()};
  // The connections that have active messages in `batch`.
  std::vector<Connection*> with_messages;

  // Whether added and connected peers are monitored even when idle, and the callback for a lost
  // one.
  bool monitors_peers = false;
  Callback on_peer_lost;
};

}  // namespace weft::onesided
