#pragma once

#include <memory>
#include <vector>

#include "protocols/link/fence.h"
#include "protocols/link/pathfinder.h"

namespace weft::link {

// Detects dead peers and stuck paths. It monitors only peers with traffic or waiting operations, so
// idle peers cost nothing. In each round, normally every 200 ms, it collects what is waiting on a
// peer, has the peer probed if it is silent or something is stuck, retransmits lost records, and
// applies the timeouts. Not thread-safe.
class Watch : Pinned {
 public:
  Watch(Hub& hub, Pathfinder& pathfinder, Fence& fence);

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
  bool Visit(Peer& peer, Instant now);
  bool Round(Peer& peer, Instant now);
  void KeepTime(Peer& peer, const Wait& wait, bool heard, Duration step);
  // These three update their timers, and return true if the peer should be probed: because a round
  // has passed with no packet acknowledged, or with no stripe delivered, or because an endpoint
  // reset that does not finish is blocking writes.
  static bool RecordsAreStuck(Peer& peer);
  bool WritesAreStuck(Peer& peer, Path& path, bool heard, Duration step);
  bool WritesAreBarred(Peer& peer, bool heard, Duration step);
  // Handles stuck records. `answered` says whether the control path answered the last probe.
  void SendAgain(Peer& peer, bool answered, Duration step);
  // tcp reports a dead peer only as -FI_EAGAIN, so this tests a silent peer with plain TCP
  // connects.
  void NoteRefusals(Peer& peer, Duration step);
  // Returns why the peer must be declared lost, if it must. The silence timeout fires up to three
  // ticks early, so that the error is returned within WEFT_PEER_TIMEOUT. A peer that answers but
  // gets no records or writes has at least kWriteTimeout, however short the peer timeout is.
  std::optional<std::string> Verdict(const Peer& peer) const;
  void ReportStall(Peer& peer, Instant now);

  Hub& hub_;
  Pathfinder& pathfinder_;
  Fence& fence_;
  const Duration tick_;
  Instant next_tick_;
  Instant next_stall_alert_;
  std::vector<std::shared_ptr<Peer>> watched_;
};

}  // namespace weft::link
