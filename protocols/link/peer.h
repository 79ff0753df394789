#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "fabric/address_book.h"
#include "protocols/link/channel.h"
#include "protocols/link/retry_pacer.h"

namespace weft::link {

// Why nothing more will be heard from a peer.
struct Loss {
  absl::Status status;
  Instant when;
};

// Whether everything sent to a peer has left this host's buffers, which a completed send does not
// show. Each round is a record that follows the data, and its echo.
struct Confirmation {
  // Set by the protocol whenever it posts data.
  bool sent_since_last_round = false;
  uint32_t rounds_started = 0;
  uint32_t rounds_echoed = 0;
  // Since when an echo has been awaited without any coming.
  Instant awaited_since;
};

// A remote endpoint. Shared, because its address must stay resolved until the last comm and the
// last packet for it are gone, in whatever order they go.
struct Peer : Pinned, std::enable_shared_from_this<Peer> {
  Peer(EndpointId peer_id, fabric::AddressBook::Route peer_route, std::string peer_name)
      : id(peer_id), route(std::move(peer_route)), name(std::move(peer_name)) {}

  const EndpointId id;
  const fabric::AddressBook::Route route;
  // Its address at first; its host and process once it has introduced itself.
  std::string name;
  std::optional<Loss> loss;
  Confirmation confirmation;
  // Apart, so that refused data never holds up control traffic.
  RetryPacer control_pacer;
  RetryPacer data_pacer;
  Channel channel;
  bool awaits_flush = false;
};

}  // namespace weft::link
