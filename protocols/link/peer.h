#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/status.h"
#include "fabric/address_book.h"
#include "protocols/link/channel.h"
#include "protocols/link/pairing.h"
#include "protocols/link/retry_pacer.h"

namespace weft::link {

// Why nothing more will be heard from a peer.
struct Loss {
  absl::Status status;
  Instant when;
};

inline absl::Status AsLoss(const absl::Status& cause) {
  return MarkAlarming(absl::UnavailableError(absl::StrCat("the peer is lost: ", cause.message())));
}

// Whether everything sent to a peer has left this host's buffers, which a completed send does not
// show. Each round is a record that follows the data, and its echo.
struct Confirmation {
  bool sent_since_last_round = false;
  uint32_t rounds_started = 0;
  uint32_t rounds_echoed = 0;
  // Since when an echo has been awaited without any coming.
  Instant awaited_since;
};

// The way from one of our rails to one of a peer's.
struct Path : Pinned {
  Path(RailPair pair, fabric::AddressBook::Route route) : rails(pair), control(std::move(route)) {}

  fi_addr_t data_index() const { return data ? data->index() : FI_ADDR_NOTAVAIL; }

  const RailPair rails;
  const fabric::AddressBook::Route control;
  // Known once the peer has greeted us over this path.
  std::optional<fabric::AddressBook::Route> data;
  // Of control packets.
  RetryPacer pacer;
};

// A remote station. Shared, because its addresses must stay resolved until the last comm and the
// last packet for it are gone, in whatever order they go.
struct Peer : Pinned, std::enable_shared_from_this<Peer> {
  Peer(EndpointId peer_id, uint16_t wire_version, BufferStock& stock)
      : id(peer_id), version(wire_version), channel(stock) {}

  // These give null if there is none.
  Path* PathOver(RailPair pair) const {
    return Find([pair](const auto& path) { return path->rails == pair; });
  }
  Path* GreetedPath() const {
    return Find([](const auto& path) { return path->data.has_value(); });
  }

  const EndpointId id;
  const uint16_t version;
  // Its address at first; its host and process once it has introduced itself.
  std::string name;
  // How many it has; 0 until it has introduced itself.
  size_t rails = 0;
  std::optional<Loss> loss;
  Confirmation confirmation;
  Channel channel;

  // Every path that either side has tried.
  std::vector<std::unique_ptr<Path>> paths;
  // The first that worked, which carries the channel.
  Path* control = nullptr;
  // Those for our data: at first the same one. A side that has dialed gets more as rails answer.
  std::vector<Path*> paired;

  bool dialed = false;
  bool said_goodbye = false;
  // It said so with its goodbye: nothing more of its will land in our memory.
  bool writes_ended = false;
  bool awaits_flush = false;
  // Set by the protocol: it has records that are worth a place in a packet, if not a packet.
  bool has_riders = false;

 private:
  template <typename Predicate>
  Path* Find(Predicate wanted) const {
    const auto found = std::ranges::find_if(paths, wanted);
    return found == paths.end() ? nullptr : found->get();
  }
};

}  // namespace weft::link
