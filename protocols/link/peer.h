#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/status.h"
#include "protocols/link/channel.h"
#include "protocols/link/path.h"
#include "protocols/link/waiter.h"

namespace weft::link {

class Meter;

// Why a peer is lost or has disconnected.
struct Loss {
  absl::Status status;
  Instant when;
};

inline absl::Status AsLoss(const absl::Status& cause) {
  return MarkAlarming(absl::UnavailableError(absl::StrCat("the peer is lost: ", cause.message())));
}

// Tracks whether the sends to a peer have been delivered, which their completion does not show. A
// kAckRequest follows the sends in order, and the peer's kAckReply proves that they arrived.
struct Confirmation {
  // Whether there are sends for which an ack has been requested but not received.
  bool owes_delivery() const { return asked != confirmed; }

  // Counts of sends: in all, up to the latest request, and up to the latest reply.
  uint32_t sends = 0;
  uint32_t asked = 0;
  uint32_t confirmed = 0;
  uint32_t unanswered = 0;
  // The start of the current wait for a reply. Each reply restarts it.
  Instant awaited_since;
  // The peer is in the control plane's `ack_list_`.
  bool listed = false;
  // The peer needs a record, such as kAccept, so we wait briefly for an ack before disconnecting.
  bool due_on_leaving = false;
  // A close is waiting for the ack, so the peer timeout applies.
  bool awaited = false;
};

struct RemoteRail {
  fabric::Address control;
  fabric::Address data;
  Epoch epoch{};
  // We have asked the peer to reset this epoch's data endpoint.
  bool fence_requested = false;
  // The remote NIC has reported that the control endpoint does not exist.
  bool gone = false;
};

// PathSelector's state for one peer.
struct Search {
  uint32_t round = 0;
  // Consecutive rounds in which probes were outstanding and no active path answered.
  uint32_t silent_rounds = 0;
  // Set once we have connected to the peer, which makes this side probe for every rail.
  std::optional<Instant> dialed_at;
  bool shortfall_checked = false;
  // The listener that our first connect named. Hellos carry it until a record has arrived.
  Token listener{};
};

// LivenessMonitor's state for one peer. It is reset whenever monitoring starts.
struct Vigil {
  Instant last_round;
  uint32_t place = 0;
  uint8_t ticks_to_round = 0;
  bool had_undelivered = false;
  bool stall_logged = false;
  uint32_t acknowledged = 0;
  // Consecutive rounds with packets in flight and no new acknowledgement.
  uint32_t stuck_rounds = 0;
  uint32_t prompt_resends = 0;
  // A sum of message counts. Any change means that something has moved.
  uint32_t progress = 0;
  Wait wait;
  // How long the peer has been silent; for how much of that an operation was waiting; for how much
  // its host refused connections; and how long operations have waited with no message moving.
  Duration silence{};
  Duration waited{};
  Duration refused{};
  Duration stalled{};
  // How long the peer has answered probes while no record reached it, and while endpoint resets
  // blocked writes on every active path.
  Duration undelivered{};
  Duration barred{};
};

// WorkerStats' state for one peer.
struct Dossier {
  Meter& meter;
  size_t place;
  // Accumulated since the last collection.
  telemetry::Counts counts;
  // As of the last CollectPending.
  telemetry::Backlogs backlogs;
  bool has_been_read = false;
};

// A remote worker. Shared, because its addresses must stay in the AV until the last comm and the
// last packet that refer to it are gone, in either order.
struct Peer : Pinned, std::enable_shared_from_this<Peer> {
  Peer(EndpointId peer_id, uint16_t wire_version, BufferStock& stock)
      : id(peer_id), version(wire_version), channel(stock) {}
  ~Peer();

  // Returns the operations that are waiting on this peer.
  Wait Survey(Instant now);

  // These return null if there is no such path.
  Path* PathOver(RailPair pair) const {
    return Find([pair](const auto& path) { return path->rails == pair; });
  }
  Path* GreetedPath() const {
    return Find([](const auto& path) { return path->data.has_value(); });
  }
  bool introduced() const { return rails != 0; }
  bool Uses(const Path& path) const { return std::ranges::count(paired, &path) != 0; }

  const EndpointId id;
  const uint16_t version;
  bool has_standby = false;
  uint32_t process = 0;
  // For messages: the peer's address at first, then the host and process from its hello.
  std::string name;
  // The peer's number of rails, including any standby. 0 until its first hello.
  size_t rails = 0;
  // By remote rail. Until the first hello, it has only the control addresses from the handle.
  std::vector<RemoteRail> remote;
  // By local rail: the latest epoch that the peer is known to have seen.
  std::array<Epoch, kMostRails> epochs_seen{};
  // Set once the peer is lost or has disconnected, and never cleared.
  std::optional<Loss> loss;
  Confirmation confirmation;
  Channel channel;

  // Every path that either side has tried.
  std::vector<std::unique_ptr<Path>> paths;
  // The paths that carry our data, and the one of them that carries the channel. Once set they
  // never become empty, as a path is marked down only while another is up.
  std::vector<Path*> paired;
  Path* control = nullptr;
  Search search;

  Waiters waiters;
  Vigil vigil;
  // What the peer is waiting for from us, as of its latest hello.
  uint32_t its_sends = 0;
  uint32_t its_receives = 0;
  // The latest provider error for this peer, to add to the message if the peer is lost.
  absl::Status last_error;

  // Null unless metrics are exported.
  std::unique_ptr<Dossier> dossier;

  bool watched = false;
  // A packet has arrived since the last liveness round.
  bool heard = false;
  // The peer is monitored and in the ack list, so OnDataSent only has to count.
  bool noted = false;
  bool said_goodbye = false;
  // The peer's kDisconnect said that none of its writes can still land in our memory.
  bool writes_ended = false;
  bool awaits_flush = false;
  // Set by the protocol when it has records to add to the next packet, but none worth a packet.
  bool has_riders = false;

 private:
  template <typename Predicate>
  Path* Find(Predicate wanted) const {
    const auto found = std::ranges::find_if(paths, wanted);
    return found == paths.end() ? nullptr : found->get();
  }
};

}  // namespace weft::link
