#pragma once

#include <memory>
#include <vector>

#include "protocols/link/fence.h"
#include "protocols/link/pathfinder.h"

namespace weft::link {

// Looks after the peers with which something is going on, and costs nothing for the others. In each
// round it finds out what waits on a peer, has the peer called if it is silent, sends again what
// has been lost, and gives up on what has taken too long. Not thread-safe.
class Watch : Pinned {
 public:
  Watch(Hub& hub, Pathfinder& pathfinder, Fence& fence);

  // For a peer that is not watched. It stays so until all is quiet.
  void Add(Peer& peer);
  // For a lost peer, which the next tick would otherwise let go of. Not from within a tick.
  void Remove(Peer& peer);
  // False if it is too early for another.
  bool Tick(Instant now);
  // Whether a send or a receive is waiting for any peer.
  bool HasRequests(Instant now);

 private:
  // False when the peer needs watching no more.
  bool Visit(Peer& peer, Instant now);
  bool Round(Peer& peer, Instant now);
  void KeepTime(Peer& peer, const Wait& wait, bool heard, Duration step);
  static bool RecordsAreStuck(Peer& peer);
  bool WritesAreStuck(Peer& peer, Path& path, bool heard, Duration step);
  // By a fence that does not end.
  bool WritesAreBarred(Peer& peer, bool heard, Duration step);
  void SendAgain(Peer& peer, bool answered, Duration step);
  void NoteRefusals(Peer& peer, Duration step);
  // Why the peer is to be given up, if it is.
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
