#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocols/link/hub.h"

namespace weft::link {

// The validated contents of a kHello, kHelloAck or kReset packet.
struct Greeting {
  static std::optional<Greeting> Parse(const PacketHeader& header, std::span<const std::byte> body);

  Introduction introduction;
  std::vector<RailIntroduction> rails;
};

// Sends and processes hello packets, and creates the paths that they travel over. A path is used
// only after a hello and its hello-ack, so a peer knows our addresses before our first write, as
// efa-direct requires. Not thread-safe.
class Greeter : Pinned {
 public:
  explicit Greeter(Hub& hub);

  // Returns the path that the message arrived on. Fails if the peer's addresses cannot be resolved,
  // or its number of rails has changed.
  absl::StatusOr<Path*> Read(Peer& peer, RailPair pair, const Greeting& greeting);
  absl::StatusOr<Path*> PathTo(Peer& peer, RailPair pair);
  // Resolves the peer's data address on `path`, at first and after each of its endpoint resets.
  absl::Status RouteData(const Peer& peer, Path& path);

  // These queue a packet for the next Progress. The reply is a kHelloAck, or a kReset to a lost
  // peer.
  void Call(Peer& peer, Path& path);
  void Reply(Peer& peer, Path& path);

  bool busy() const { return !errands_.empty(); }
  void Service(Instant now);

 private:
  // A hello or reply that the provider has not accepted yet.
  struct Errand {
    std::shared_ptr<Peer> peer;
    Path* path;
    bool hello;
    Instant since;
  };

  void Introduce(Peer& peer, const Greeting& greeting);
  void ReportRailCount(const Peer& peer);
  // Returns false if the send must be retried.
  bool Run(const Errand& errand);

  Hub& hub_;
  const Introduction own_;
  std::vector<Errand> errands_;
};

}  // namespace weft::link
