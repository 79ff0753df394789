#pragma once

#include <span>
#include <string>
#include <vector>

#include "protocols/link/greeter.h"

namespace weft::link {

// Decides which paths to a peer are called, and from their answers which are used. Not thread-safe.
//
//   state          event                                             next
//   Unproven, Out  a Welcome, or the peer's word that it works       Up
//   Up, in use     silent for four rounds in which another answered  Out
//   Up, in use     the peer's word that it is out                    Out
//   Up, spare      silent for a round                                Unproven
//
// It counts rounds and not time, so a pause of either process makes no path look dead.
class Pathfinder : Pinned {
 public:
  Pathfinder(Hub& hub, Greeter& greeter) : hub_(hub), greeter_(greeter) {}

  // Starts to want every rail, unless it does already. `addresses` are of the peer's first rails.
  // Fails if none of them is of any use.
  absl::Status Dial(Peer& peer, std::span<const std::string> addresses, Token listener);
  void OnHello(Peer& peer, Path& path, uint16_t renewals);
  void OnWelcome(Peer& peer, Path& path, uint32_t round);
  // For a path that the peer has chosen to use.
  void Adopt(Peer& peer, Path& path);
  void OnPathOut(Peer& peer, const PathOut& news);
  void Forget(Peer& peer);

  // Judges the last round's calls, and makes the next. With `doubt` it calls the paths in use.
  // True if it needs further rounds even if there is no traffic.
  bool Round(Peer& peer, bool doubt, Instant now);

 private:
  size_t MainRails() const { return hub_.rails.size() - (hub_.options.has_standby ? 1 : 0); }
  int StandbysIn(const Peer& peer, RailPair pair) const;
  size_t PairsWanted(const Peer& peer) const;
  std::vector<RailPair> Ranked(const Peer& peer) const;
  // The pairs to use, of those that could be.
  std::vector<RailPair> Best(const Peer& peer, std::vector<RailPair> ranked) const;
  // Whether nothing better than the paths in use is to be hoped for.
  bool Content(const Peer& peer) const;
  void Choose(Peer& peer);

  void Judge(Peer& peer, Instant now);
  void MakeCalls(Peer& peer, bool trouble, Instant now);
  bool WorthCalling(const Peer& peer, RailPair pair, std::span<const RailPair> preferred,
                    Instant now) const;
  void CallPreferred(Peer& peer);
  void Call(Peer& peer, RailPair pair, Instant now);
  bool Renew(Peer& peer, Path& path, Instant now);

  void MarkUp(Peer& peer, Path& path);
  void MarkOut(Path& path, const Peer& peer, Instant now);
  void ReportOut(Peer& peer, const Path& path, std::string_view why);
  void ReportShortfall(Peer& peer, Instant now);

  Hub& hub_;
  Greeter& greeter_;
  // By our rail. Only the first to go and the last to return reach stderr: when a NIC fails, it
  // fails for every peer.
  std::array<size_t, kMostRails> paths_out_{};
};

}  // namespace weft::link
