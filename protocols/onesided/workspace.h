#pragma once

#include <memory>
#include <vector>

#include "core/pool.h"
#include "core/roster.h"
#include "protocols/onesided/mailbag.h"
#include "protocols/onesided/mover.h"

namespace weft::onesided {

class Connection;
class Initiator;

// A Transport::Flush call that is waiting.
struct PendingFlush {
  // Null for all peers.
  const Initiator* only = nullptr;
  // The flush waits for the operations with lower serials.
  uint64_t before = 0;
  size_t left = 0;
};

// State shared by all connections of one transport.
struct Workspace : Pinned {
  Workspace(const Facilities& lent, const Regions& own_regions, Freelist<Op> op_list,
            Freelist<Mover::Piece> piece_list)
      : facilities(lent),
        regions(own_regions),
        op_pool(std::move(op_list)),
        moving{lent, Pool<Mover::Piece>(std::move(piece_list))} {}

  const Facilities& facilities;
  const Regions& regions;
  std::unique_ptr<Mailbag> mail = std::make_unique<Mailbag>();

  Pool<Op> op_pool;
  Roster<Op> ops;
  uint64_t next_serial = 0;
  // When `ops` was last scanned for ages. One scan serves all peers.
  Instant surveyed_at;
  Mover::Means moving;
  std::vector<PendingFlush*> flushes;
  // The first failure since the last flush of all peers.
  absl::Status unflushed_failure;

  Agenda<Connection*> to_attend{facilities.put_off};
  // The connections that have active messages in `batch`.
  std::vector<Connection*> with_mail;

  // Whether added and connected peers are monitored even when idle, and the callback for a lost
  // one.
  bool watches_peers = false;
  Callback on_peer_lost;
};

}  // namespace weft::onesided
