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

// A Flush that is waiting.
struct PendingFlush {
  // Null for all peers.
  const Initiator* only = nullptr;
  // It waits for the operations whose serials are lower.
  uint64_t before = 0;
  size_t left = 0;
};

// What the connections of one transport share.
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
  // When the operations were last looked through, for all peers at once.
  Instant surveyed_at;
  Mover::Means moving;
  std::vector<PendingFlush*> flushes;
  // The first since all peers were last flushed.
  absl::Status unflushed_failure;

  Agenda<Connection*> to_attend{facilities.put_off};
  // Those that have messages in the mail.
  std::vector<Connection*> with_mail;

  // Whether peers that are added and connected must stay alive, and whom to tell of one that has
  // not.
  bool watches_peers = false;
  Callback on_peer_lost;
};

}  // namespace weft::onesided
