#pragma once

#include <memory>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "protocols/link/handle.h"
#include "protocols/protocol.h"

namespace weft {

// Waits for one connection, unless it is standing.
struct Listener {
  struct Waiting {
    // When to say that nobody has come. Set by the first accept.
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

// Makes connections for any protocol, without blocking. Not thread-safe.
//
//   state              event                 action               next
//   Listener Waiting   a Hello names it                           Called
//   Listener Called    its caller is lost                         Failed
//   Waiting or Called  Connect record        send Accept          Connected
//   Waiting or Called  the same, of another  send Reject          Failed
//                      dialect
//   Listener Standing  Connect record        send Accept or Reject
//   Listener other     Connect record        send Reject
//   Listener Connected Accept()              give the receiver    Accepted
//   (no dial)          Connect()             send Connect         Dialing
//   Dialing            Accept record         open the sender      Established
//   Dialing            Reject, or loss                            Failed
//   Established/Failed Connect()             give the result      (no dial)
//
// The Accept record does not wait for Accept(), so a connect needs nothing of a late rank.
class Handshake final : public link::Link::Client, Pinned {
 public:
  Handshake(const Facilities& facilities, link::Dialect dialect, Protocol& protocol)
      : facilities_(facilities), dialect_(dialect), protocol_(protocol) {}

  Listener& Listen(std::span<std::byte, link::kHandleSize> handle);
  // For a protocol without comms: takes every caller, for as long as the station lives.
  void Stand(std::span<std::byte, link::kHandleSize> handle) {
    Listen(handle).state = Listener::Standing{};
  }
  // These give null until the connection is made; the caller asks again.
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
