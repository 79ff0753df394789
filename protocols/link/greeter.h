#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocols/link/hub.h"

namespace weft::link {

// What a greeting says, once it has been checked.
struct Greeting {
  static std::optional<Greeting> Parse(const PacketHeader& header, std::span<const std::byte> body);

  Introduction introduction;
  std::vector<RailIntroduction> rails;
};

// Sends and reads greetings, and makes the paths that they travel. A path is used only once a Hello
// has brought a Welcome back, so a peer knows our addresses before our first write, as efa-direct
// demands. Not thread-safe.
class Greeter : Pinned {
 public:
  explicit Greeter(Hub& hub);

  // Gives the path that it came by. Fails if the peer's addresses are of no use here.
  absl::StatusOr<Path*> Read(Peer& peer, RailPair pair, const Greeting& greeting);
  absl::StatusOr<Path*> PathTo(Peer& peer, RailPair pair);
  // For when the peer's data address on that path has changed.
  absl::Status RouteData(const Peer& peer, Path& path);

  // These queue a greeting for the next Service. The reply to a lost peer is a Farewell.
  void Call(Peer& peer, Path& path);
  void Reply(Peer& peer, Path& path);

  bool busy() const { return !errands_.empty(); }
  void Service(Instant now);

 private:
  // A greeting that the provider has yet to take.
  struct Errand {
    std::shared_ptr<Peer> peer;
    Path* path;
    bool hello;
    Instant since;
  };

  void Introduce(Peer& peer, const Greeting& greeting);
  void ReportRailCount(const Peer& peer);
  // False if it has to be tried again.
  bool Run(const Errand& errand);

  Hub& hub_;
  const Introduction own_;
  std::vector<Errand> errands_;
};

}  // namespace weft::link
