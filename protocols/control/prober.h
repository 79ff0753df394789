#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocols/control/hub.h"

namespace weft::control {

// The validated contents of a kHello, kHelloAck or kReset packet.
struct HelloMessage {
  static std::optional<HelloMessage> Parse(const PacketHeader& header,
                                           std::span<const std::byte> body);

  HelloBody body;
  std::vector<RailAddresses> rails;
};

// Sends and processes hello packets, and creates the paths that they travel over. A path is used
// only after a hello and its hello-ack, so a peer knows our addresses before our first write, as
// efa-direct requires. Not thread-safe.
class Prober : NonMovable {
 public:
  explicit Prober(Hub& hub);

  // Returns the path that the message arrived on. Fails if the peer's addresses cannot be resolved,
  // or its number of rails has changed.
  absl::StatusOr<Path*> ProcessHello(Peer& peer, RailPair pair, const HelloMessage& message);
  absl::StatusOr<Path*> GetOrCreatePath(Peer& peer, RailPair pair);
  // Resolves the peer's data address on `path`, at first and after each of its endpoint resets.
  absl::Status ResolveDataAddress(const Peer& peer, Path& path);

  // These queue a packet for the next Progress. The reply is a kHelloAck, or a kReset to a lost
  // peer.
  void SendProbe(Peer& peer, Path& path);
  void SendReply(Peer& peer, Path& path);

  bool busy() const { return !pending_.empty(); }
  void Progress(Instant now);

 private:
  // A hello or reply that the provider has not accepted yet.
  struct PendingHello {
    std::shared_ptr<Peer> peer;
    Path* path;
    bool is_probe;
    Instant queued_at;
  };

  void InitPeer(Peer& peer, const HelloMessage& message);
  void ReportRailCount(const Peer& peer);
  // Returns false if the send must be retried.
  bool TrySend(const PendingHello& pending);

  Hub& hub_;
  const HelloBody local_body_;
  std::vector<PendingHello> pending_;
};

}  // namespace weft::control
