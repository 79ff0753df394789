#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/status.h"
#include "protocols/control/path.h"
#include "protocols/control/pending_source.h"
#include "protocols/control/reliable_channel.h"

namespace weft::control {

class WorkerStats;

// Why a peer is lost or has disconnected.
struct PeerFailure {
  absl::Status status;
  Instant silent_since;
};

inline absl::Status PeerLostError(const absl::Status& cause) {
  return MarkForStderr(absl::UnavailableError(absl::StrCat("the peer is lost: ", cause.message())));
}

// Tracks whether the sends to a peer have been delivered, which their completion does not show. A
// kAckRequest follows the sends in order, and the peer's kAckReply proves that they arrived.
struct DeliveryAck {
  // Whether there are sends for which an ack has been requested but not received.
  bool has_unacked() const { return requested != acked; }

  // Counts of sends: in all, up to the latest request, and up to the latest reply.
  uint32_t sends = 0;
  uint32_t requested = 0;
  uint32_t acked = 0;
  uint32_t pending_requests = 0;
  // The start of the current wait for a reply. Each reply restarts it.
  Instant awaited_since;
  // The peer is in the control plane's `ack_list_`.
  bool listed = false;
  // The peer needs a record, such as kAccept, so we wait briefly for an ack before disconnecting.
  bool request_on_disconnect = false;
  // A close is waiting for the ack, so the peer timeout applies.
  bool required = false;
};

struct RemoteRail {
  fabric::Address control;
  fabric::Address data;
  Epoch epoch{};
  // We have asked the peer to reset this epoch's data endpoint.
  bool reset_requested = false;
  // The remote NIC has reported that the control endpoint does not exist.
  bool endpoint_gone = false;
};

// PathSelector's state for one peer.
struct ProbeState {
  uint32_t round = 0;
  // Consecutive rounds in which probes were outstanding and no active path answered.
  uint32_t silent_rounds = 0;
  // Set once we have connected to the peer, which makes this side probe for every rail.
  std::optional<Instant> connect_started_at;
  bool discovery_done = false;
  // The listener that our first connect named. Hellos carry it until a record has arrived.
  ConnId listener{};
};

// LivenessMonitor's state for one peer. It is reset whenever monitoring starts.
struct LivenessTimers {
  Instant last_round;
  uint32_t index = 0;
  uint8_t ticks_to_round = 0;
  bool had_unacked = false;
  bool stall_logged = false;
  uint32_t acknowledged = 0;
  // Consecutive rounds with packets in flight and no new acknowledgement.
  uint32_t stuck_rounds = 0;
  uint32_t fast_retransmits = 0;
  // A sum of message counts. Any change means that something has moved.
  uint32_t progress = 0;
  PendingOps pending;
  // How long the peer has been silent; for how much of that an operation was waiting; for how much
  // its host refused connections; and how long operations have waited with no message moving.
  Duration silence{};
  Duration waited{};
  Duration refused{};
  Duration stalled{};
  // How long the peer has answered probes while no record reached it, and while endpoint resets
  // blocked writes on every active path.
  Duration records_stuck{};
  Duration writes_blocked{};
};

// WorkerStats' state for one peer.
struct PeerStats {
  WorkerStats& worker_stats;
  size_t index;
  // Accumulated since the last collection.
  telemetry::Counts counts;
  // As of the last CollectPending.
  telemetry::Backlogs backlogs;
  bool collected = false;
};

// A remote worker. Shared, because its addresses must stay in the AV until the last comm and the
// last packet that refer to it are gone, in either order.
struct Peer : NonMovable, std::enable_shared_from_this<Peer> {
  Peer(WorkerId peer_id, uint16_t wire_version, BufferPool& pool)
      : id(peer_id), version(wire_version), channel(pool) {}
  ~Peer();

  // Returns the operations that are waiting on this peer.
  PendingOps CollectPending(Instant now);

  // These return null if there is no such path.
  Path* FindPath(RailPair pair) const {
    return Find([pair](const auto& path) { return path->rails == pair; });
  }
  Path* FindResolvedPath() const {
    return Find([](const auto& path) { return path->data.has_value(); });
  }
  bool hello_received() const { return rails != 0; }
  bool IsActive(const Path& path) const { return std::ranges::count(active_paths, &path) != 0; }

  const WorkerId id;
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
  std::array<Epoch, kMaxRails> epochs_seen{};
  // Set once the peer is lost or has disconnected, and never cleared.
  std::optional<PeerFailure> failure;
  DeliveryAck delivery_ack;
  ReliableChannel channel;

  // Every path that either side has tried.
  std::vector<std::unique_ptr<Path>> paths;
  // The paths that carry our data, and the one of them that carries the channel. Once set they
  // never become empty, as a path is marked down only while another is up.
  std::vector<Path*> active_paths;
  Path* control_path = nullptr;
  ProbeState probe_state;

  PendingSources pending_sources;
  LivenessTimers liveness;
  // What the peer is waiting for from us, as of its latest hello.
  uint32_t remote_pending_sends = 0;
  uint32_t remote_pending_receives = 0;
  // The latest provider error for this peer, to add to the message if the peer is lost.
  absl::Status last_error;

  // Null unless metrics are exported.
  std::unique_ptr<PeerStats> stats;

  bool monitored = false;
  // A packet has arrived since the last liveness round.
  bool heard = false;
  // The peer is monitored and in the ack list, so OnDataSent only has to count.
  bool sends_tracked = false;
  bool disconnected = false;
  // The peer's kDisconnect said that none of its writes can still land in our memory.
  bool writes_ended = false;
  bool in_send_list = false;
  // Set by the protocol when it has records to add to the next packet, but none worth a packet.
  bool has_piggyback = false;

 private:
  template <typename Predicate>
  Path* Find(Predicate wanted) const {
    const auto found = std::ranges::find_if(paths, wanted);
    return found == paths.end() ? nullptr : found->get();
  }
};

}  // namespace weft::control
