#pragma once

#include <memory>
#include <vector>

#include "protocols/control/endpoint_reset.h"
#include "protocols/control/path_selector.h"

namespace weft::control {

// Detects dead peers and stuck paths. It monitors only peers with traffic or waiting operations, so
// idle peers cost nothing. In each round, normally every 200 ms, it collects what is waiting on a
// peer, has the peer probed if it is silent or something is stuck, retransmits lost records, and
// applies the timeouts. Not thread-safe.
class LivenessMonitor : NonMovable {
 public:
  LivenessMonitor(Hub& hub, PathSelector& path_selector, EndpointReset& endpoint_reset);

  // `peer` must not be monitored yet. It is removed again once nothing is pending or in flight.
  void Add(Peer& peer);
  // Removes a lost peer at once instead of at the next tick. Must not be called during a tick.
  void Remove(Peer& peer);
  // Returns false, having done nothing, if no tick is due.
  bool Tick(Instant now);
  // Whether a send or a receive is waiting for any peer.
  bool HasRequests(Instant now);

 private:
  // These two return false once the peer needs no more monitoring.
  bool TickPeer(Peer& peer, Instant now);
  bool RunRound(Peer& peer, Instant now);
  void UpdateTimers(Peer& peer, const PendingOps& pending, bool heard, Duration step);
  // These three update their timers, and return true if the peer should be probed: because a round
  // has passed with no packet acknowledged, or with no stripe delivered, or because an endpoint
  // reset that does not finish is blocking writes.
  static bool CheckRecordsStuck(Peer& peer);
  bool CheckWritesStuck(Peer& peer, Path& path, bool heard, Duration step);
  bool CheckWritesBlocked(Peer& peer, bool heard, Duration step);
  // Handles stuck records. `answered` says whether the control path answered the last probe.
  void Retransmit(Peer& peer, bool answered, Duration step);
  // tcp reports a dead peer only as -FI_EAGAIN, so this tests a silent peer with plain TCP
  // connects.
  void CheckConnRefused(Peer& peer, Duration step);
  // Returns why the peer must be declared lost, if it must. The silence timeout fires up to three
  // ticks early, so that the error is returned within WEFT_PEER_TIMEOUT. A peer that answers but
  // gets no records or writes has at least kWriteTimeout, however short the peer timeout is.
  std::optional<std::string> FailureReason(const Peer& peer) const;
  void ReportStall(Peer& peer, Instant now);

  Hub& hub_;
  PathSelector& path_selector_;
  EndpointReset& endpoint_reset_;
  const Duration tick_;
  Instant next_tick_;
  Instant next_stall_alert_;
  std::vector<std::shared_ptr<Peer>> monitored_;
};

}  // namespace weft::control
