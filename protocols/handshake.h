#pragma once

#include <memory>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "protocols/link/handle.h"
#include "protocols/protocol.h"

namespace weft {

// Accepts one connection, or any number if it is persistent.
struct Listener {
  struct Waiting {
    // When to warn that no peer has connected. Set by the first accept.
    std::optional<Instant> remark_at;
  };
  struct Called {
    std::unique_ptr<link::Awaiting> caller;
  };
  struct Connected {
    Comm* receiver;
  };
  struct Accepted {};
  struct Standing {};
  struct Failed {
    absl::Status status;
  };

  bool unanswered() const {
    return std::holds_alternative<Waiting>(state) || std::holds_alternative<Called>(state);
  }

  Station& station;
  const link::Token token;
  std::variant<Waiting, Called, Connected, Accepted, Standing, Failed> state;
};

// Sets up connections for any protocol, without blocking. Not thread-safe.
//
//   listener state       event                           action                   next
//   Waiting              a hello names the listener                               PeerSeen
//   PeerSeen             that peer is lost                                        Failed
//   Waiting, PeerSeen    kConnect                        send kAccept             Connected
//   Waiting, PeerSeen    kConnect with other parameters  send kReject             Failed
//   Persistent           kConnect                        send kAccept or kReject
//   any other            kConnect                        send kReject
//   Connected            Accept()                        return the receiver      Accepted
//
//   connect state        event                           action                   next
//   (none)               Connect()                       send kConnect            Connecting
//   Connecting           kAccept                         open the sender          Established
//   Connecting           kReject, or the peer is lost                             Failed
//   Established, Failed  Connect()                       return the result        (none)
//
// kAccept is sent without waiting for Accept(), so a late rank does not hold up a connect.
class Handshake final : public link::Link::Client, Pinned {
 public:
  Handshake(const Facilities& facilities, link::Dialect dialect, Protocol& protocol)
      : facilities_(facilities), dialect_(dialect), protocol_(protocol) {}

  Listener& Listen(std::span<std::byte, link::kHandleSize> handle);
  // For a protocol without comms: accepts every peer for as long as the worker lives.
  void Stand(std::span<std::byte, link::kHandleSize> handle) {
    Listen(handle).state = Listener::Standing{};
  }
  // These return null until the connection is established; the caller calls again.
  absl::StatusOr<Comm*> Connect(const link::Handle& handle);
  absl::StatusOr<Comm*> Accept(Listener& listener);
  void Close(Listener& listener);

  bool idle() const { return listeners_.empty() && dials_.empty(); }

  void OnCaller(link::Peer& peer, link::Token token) override;
  void OnRecord(link::Peer& peer, const link::Record& record) override;
  void OnDeparture(link::Peer& peer) override { protocol_.OnDeparture(peer); }
  void OnPeerLost(link::Peer& peer) override { protocol_.OnPeerLost(peer); }
  void OnFenced(uint8_t rail) override {
    facilities_.flusher.OnFenced(rail);
    protocol_.OnFenced(rail);
  }
  void OnRekeyed(uint8_t rail) override { protocol_.OnRekeyed(rail); }
  bool UsesGpuMemory() const override;

 private:
  struct Dialing {
    link::Dialect their_dialect;
    std::unique_ptr<link::Awaiting> answer;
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

  absl::Status StartDial(const link::Handle& handle);
  void FailIfLost(Dial& dial) const;
  void FailIfLost(Listener& listener) const;
  void RemarkOnSilence(Listener::Waiting& waiting) const;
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
