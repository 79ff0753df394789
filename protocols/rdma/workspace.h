#pragma once

#include <memory>
#include <utility>

#include "protocols/rdma/requests.h"
#include "protocols/rdma/slot_table.h"
#include "protocols/rdma/writer.h"

namespace weft::rdma {

class Partner;

// State shared by all comms of one worker.
struct Workspace : Pinned {
  static absl::StatusOr<std::unique_ptr<Workspace>> Create(const Facilities& facilities);

  struct Lists {
    Freelist<Outgoing> outgoing;
    Freelist<Incoming> incoming;
    Freelist<Landing> landings;
    Freelist<Parcel> parcels;
    Freelist<Writer::Piece> pieces;
  };
  Workspace(const Facilities& lent, link::Features own_features, Terms own_terms, Lists lists);

  const Facilities& facilities;
  const link::Features features;
  const Terms terms;

  Pool<Outgoing> outgoing;
  Pool<Incoming> incoming;
  Pool<Landing> landings;
  Pool<Parcel> parcels;
  Writer::Means writing;
  SlotTable<Landing> slots;

  // User buffers that are waiting for a peer or are posted to the provider.
  size_t buffers_held = 0;
  Agenda<Comm*> to_attend{facilities.put_off};
  Agenda<std::shared_ptr<Partner>> to_pump{facilities.put_off};
};

}  // namespace weft::rdma
