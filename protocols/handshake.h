#pragma once

#include <memory>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "protocols/link/handle.h"
#include "protocols/protocol.h"

namespace weft {

// Waits for one connection.
struct Listener {
  struct Waiting {};
  struct Connected {
    Comm* receiver;
  };
  struct Accepted {};
  struct Failed {
    absl::Status status;
  };

  Station& station;
  const link::Token token;
  std::variant<Waiting, Connected, Accepted, Failed> state;
};

// Makes connections for any protocol, without blocking. Not thread-safe.
//
//   state              event                 action               next
//   Listener Waiting   Connect record        send Accept          Connected
//   Listener Waiting   the same, of another  send Reject          Failed
//                      protocol or maxRecvs
//   Listener other     Connect record        send Reject
//   Listener Connected Accept()              give the receiver    Accepted
//   (no dial)          Connect()             send Connect         Dialing
//   Dialing            Accept record         open the sender      Established
//   Dialing            Reject, loss, timeout                      Failed
//   Established/Failed Connect()             give the result      (no dial)
//
// The Accept record does not wait for Accept(), so a connect needs nothing of a late rank.
class Handshake final : public link::Link::Client, Pinned {
 public:
  Handshake(const Facilities& facilities, link::Dialect dialect, Protocol& protocol)
      : facilities_(facilities), dialect_(dialect), protocol_(protocol) {}

  Listener& Listen(std::span<std::byte, link::kHandleSize> handle);
  // These give null until the connection is made; the caller asks again.
  absl::StatusOr<Comm*> Connect(const link::Handle& handle, Instant now);
  static absl::StatusOr<Comm*> Accept(Listener& listener);
  void Close(Listener& listener);

  bool idle() const { return listeners_.empty() && dials_.empty(); }

  void OnRecord(link::Peer& peer, const link::Record& record) override;
  void OnDeparture(link::Peer& peer) override { protocol_.OnDeparture(peer); }
  void OnPeerLost(link::Peer& peer) override { protocol_.OnPeerLost(peer); }

 private:
  struct Dialing {
    Instant since;
    link::Dialect their_dialect;
  };
  struct Established {
    Comm* sender;
  };
  struct Failed {
    absl::Status status;
  };
  struct Dial {
    std::shared_ptr<link::Peer> peer;
    std::variant<Dialing, Established, Failed> state;
  };

  absl::Status StartDial(const link::Handle& handle, Instant now);
  void GiveUpIfOverdue(Dial& dial, Instant now);
  void OnConnect(link::Peer& peer, const link::Record& record);
  void OnAnswer(link::Peer& peer, const link::Record& record);
  absl::StatusOr<Comm*> OpenSender(link::Peer& peer, const Dialing& dialing,
                                   const link::Record& answer);
  std::string_view provider() const { return facilities_.rails.front()->nic().profile.provider; }

  const Facilities& facilities_;
  const link::Dialect dialect_;
  Protocol& protocol_;
  absl::node_hash_map<link::Token, Listener> listeners_;
  absl::flat_hash_map<link::Token, Dial> dials_;
};

}  // namespace weft
