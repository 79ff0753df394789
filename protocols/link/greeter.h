#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "fabric/rail.h"
#include "protocols/link/port.h"
#include "protocols/link/search.h"

namespace weft::link {

// What a Hello or a Welcome says, once it has been checked.
struct Greeting {
  static std::optional<Greeting> Parse(const PacketHeader& header, std::span<const std::byte> body);

  Introduction introduction;
  std::vector<RailIntroduction> rails;
};

// Makes the paths to peers. The side that dials sends a Hello down each path that it wants, and
// uses those that bring a Welcome back. So a peer knows our addresses before our first write, as
// efa-direct demands. Not thread-safe.
class Greeter : Pinned {
 public:
  struct Needs {
    const fabric::Rails& rails;
    const std::vector<std::unique_ptr<Port>>& ports;
    EndpointId id;
    size_t packet_size;
    Log& log;
  };

  explicit Greeter(const Needs& needs);

  // Starts to look for paths, unless that has been done. `addresses` are of its first rails.
  void Dial(Peer& peer, std::span<const std::string> addresses);
  // Fails if the peer's addresses are of no use here.
  absl::Status OnGreeting(Peer& peer, RailPair pair, PacketKind kind, const Greeting& greeting);
  void OnHelloFailed(Peer& peer, RailPair pair, const absl::Status& cause);
  void OnPeerLost(const Peer& peer);

  bool busy() const { return !errands_.empty() || !dials_.empty(); }
  // Calls `give_up` for a peer to which every path has failed.
  void Service(absl::FunctionRef<void(Peer&, const absl::Status&)> give_up);

 private:
  struct Dialing {
    std::shared_ptr<Peer> peer;
    // Of its control endpoints.
    std::vector<fabric::Address> addresses;
    bool introduced = false;
    Search search;
    absl::Status first_failure;
    Instant review_at;
  };
  // A greeting that the provider has yet to take.
  struct Errand {
    std::shared_ptr<Peer> peer;
    Path* path;
    PacketKind kind;
  };

  absl::StatusOr<Path*> PathTo(Peer& peer, RailPair pair, const fabric::Address& control);
  void Aim(Dialing& dial);
  void OnWelcome(Dialing& dial, RailPair pair, const Greeting& greeting);
  void NoteFailure(Dialing& dial, RailPair pair, const absl::Status& cause);
  // True when the dial is over.
  bool Review(Dialing& dial, Instant now);
  void ReportShortfall(const Dialing& dial);
  void ReportRailCount(const Peer& peer);
  // False if it has to be tried again.
  bool Run(const Errand& errand);

  const Needs needs_;
  const std::vector<std::byte> own_greeting_;
  std::map<EndpointId, Dialing> dials_;
  Instant next_review_ = Instant::max();
  std::vector<Errand> errands_;
};

}  // namespace weft::link
