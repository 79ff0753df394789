#pragma once

#include <memory>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "protocols/base/protocol.h"
#include "protocols/control/connect_handle.h"

namespace weft {

// Accepts one connection, or any number if it is persistent.
struct Listener {
  struct Waiting {
    // When to warn that no peer has connected. Set by the first accept.
    std::optional<Instant> warn_at;
  };
  struct PeerSeen {
    std::unique_ptr<control::PendingControlOp> pending_op;
  };
  struct Connected {
    Comm* receiver;
  };
  struct Accepted {};
  struct Persistent {};
  struct Failed {
    absl::Status status;
  };

  bool awaiting_connect() const {
    return std::holds_alternative<Waiting>(state) || std::holds_alternative<PeerSeen>(state);
  }

  Worker& worker;
  const control::ConnId conn_id;
  std::variant<Waiting, PeerSeen, Connected, Accepted, Persistent, Failed> state;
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
class ConnectionManager final : public control::ControlPlane::Client, NonMovable {
 public:
  ConnectionManager(const WorkerResources& resources, control::ProtocolParams params,
                    Protocol& protocol)
      : resources_(resources), params_(params), protocol_(protocol) {}

  Listener& Listen(std::span<std::byte, control::kHandleSize> handle);
  // For a protocol without comms: accepts every peer for as long as the worker lives.
  void ListenPersistent(std::span<std::byte, control::kHandleSize> handle) {
    Listen(handle).state = Listener::Persistent{};
  }
  // These return null until the connection is established; the caller calls again.
  absl::StatusOr<Comm*> Connect(const control::ConnectHandle& handle);
  absl::StatusOr<Comm*> Accept(Listener& listener);
  void Close(Listener& listener);

  bool idle() const { return listeners_.empty() && pending_connects_.empty(); }

  void OnConnectHint(control::Peer& peer, control::ConnId conn_id) override;
  void OnRecord(control::Peer& peer, const control::Record& record) override;
  void OnBeforeSend(control::Peer& peer) override { protocol_.OnBeforeSend(peer); }
  void OnPeerLost(control::Peer& peer) override { protocol_.OnPeerLost(peer); }
  void OnEndpointReset(uint8_t rail) override {
    resources_.flusher.OnEndpointReset(rail);
    protocol_.OnEndpointReset(rail);
  }
  void OnRkeysChanged(uint8_t rail) override { protocol_.OnRkeysChanged(rail); }
  bool UsesGpuMemory() const override;

 private:
  struct Connecting {
    control::ProtocolParams peer_params;
    std::unique_ptr<control::PendingControlOp> pending_op;
  };
  struct Established {
    Comm* sender;
  };
  struct Failed {
    absl::Status status;
  };
  struct PendingConnect {
    std::shared_ptr<control::Peer> peer;
    std::variant<Connecting, Established, Failed> state;
  };

  absl::Status StartConnect(const control::ConnectHandle& handle);
  void FailIfLost(PendingConnect& pending) const;
  void FailIfLost(Listener& listener) const;
  void WarnIfNoPeer(Listener::Waiting& waiting) const;
  void OnConnect(control::Peer& peer, const control::Record& record);
  void OnConnectReply(control::Peer& peer, const control::Record& record);
  absl::StatusOr<Comm*> OpenSender(control::Peer& peer, const Connecting& connecting,
                                   const control::Record& reply);
  std::string_view provider() const { return resources_.rails.front()->nic().profile.provider; }

  const WorkerResources& resources_;
  const control::ProtocolParams params_;
  Protocol& protocol_;
  absl::node_hash_map<control::ConnId, Listener> listeners_;
  absl::flat_hash_map<control::ConnId, PendingConnect> pending_connects_;
};

}  // namespace weft
