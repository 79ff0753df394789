#pragma once

#include <span>
#include <string>
#include <vector>

#include "protocols/control/prober.h"

namespace weft::control {

// Decides which paths to a peer are probed, and from the answers which are active: those that carry
// traffic. Not thread-safe.
//
//   state           event                                                        next
//   kUnknown, kDown a hello-ack, or the peer shows that it uses the path         kUp
//   kUp             silent or failing for 4 rounds in which a better one answers kDown
//   kUp, kUnknown   the peer sends kPathDown                                     kDown
//   kUp, inactive   silent or failing for a round, with no stripe assigned       kUnknown
//
// The last working path is never marked down; the liveness monitor times the peer out instead.
// Failures are counted in rounds and not in time, so pausing either process marks no path down.
class PathSelector : NonMovable {
 public:
  PathSelector(Hub& hub, Prober& prober) : hub_(hub), prober_(prober) {}

  // Starts discovery, which probes for a path on every primary rail. Only the first call for a peer
  // does anything. `addresses` are those of its first rails. Fails if none can be resolved.
  absl::Status Connect(Peer& peer, std::span<const std::string> addresses, ConnId listener);
  void OnHello(Peer& peer, Path& path, uint16_t reconnects);
  void OnHelloAck(Peer& peer, Path& path, uint32_t round);
  // Marks a path up without a probe, because the peer is using it.
  void AdoptPath(Peer& peer, Path& path);
  void OnPathDown(Peer& peer, const PathDown& report);
  void OnPeerLost(Peer& peer);

  // Evaluates the last round's probes, and sends the next. `needs_probe` has the paths that are up
  // probed too. Returns true if more rounds are needed even without traffic.
  bool RunRound(Peer& peer, bool needs_probe, Instant now);

 private:
  size_t PrimaryRails() const { return hub_.rails.size() - (hub_.options.has_standby ? 1 : 0); }
  // Returns how many of the pair's two ends are standbys.
  int CountStandbys(const Peer& peer, RailPair pair) const;
  size_t WantedPairCount(const Peer& peer) const;
  // Returns all pairs, best first. Standbys rank low, and NICs with failed writes lowest.
  std::vector<RailPair> RankedPairs(const Peer& peer) const;
  // Returns the pairs that would be active if all of `ranked` were up.
  std::vector<RailPair> BestPairs(const Peer& peer, std::vector<RailPair> ranked) const;
  // Whether no probing could improve on the active paths.
  bool HasBestPaths(const Peer& peer) const;
  void SelectActivePaths(Peer& peer);

  void EvaluateProbes(Peer& peer, Instant now);
  void SendProbes(Peer& peer, bool probe_all_up, Instant now);
  // Whether to probe, in this round, a pair that is not up.
  bool ShouldProbe(const Peer& peer, RailPair pair, std::span<const RailPair> preferred,
                   Instant now) const;
  void ProbePreferred(Peer& peer);
  void Probe(Peer& peer, RailPair pair, Instant now);
  // Moves the path's control packets to a new connection, where allowed. Returns whether it did.
  bool Reconnect(Peer& peer, Path& path, Instant now);

  void MarkUp(Peer& peer, Path& path);
  void MarkDown(Path& path, const Peer& peer, Instant now);
  void ReportDown(Peer& peer, const Path& path, std::string_view why);
  // Ends discovery, and logs the rails that have never answered.
  void ReportMissingRails(Peer& peer, Instant now);

  Hub& hub_;
  Prober& prober_;
  // By local rail. Only the first path to go down and the last to come back are logged to stderr,
  // as a NIC that fails does so for every peer.
  std::array<size_t, kMaxRails> paths_down_{};
};

}  // namespace weft::control
