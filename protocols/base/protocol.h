#pragma once

#include <memory>
#include <span>

#include "protocols/base/comm.h"
#include "protocols/base/gdr_flusher.h"

namespace weft {

inline absl::Status MalformedReplyError() {
  return absl::UnavailableError("the peer's answer is malformed");
}

// Moves messages over established connections. There is one per worker, called under the worker's
// lock. It posts but never polls, so it is never re-entered.
class Protocol : NonMovable {
 public:
  struct AcceptReply {
    // Null if the protocol has no comms.
    Comm* receiver;
    // Passed to the other side's OpenSender. Valid until the next call.
    std::span<const std::byte> conn_params;
  };

  virtual ~Protocol() = default;

  virtual control::Features features() const { return 0; }
  // `agreed` are the features that both ends offer. In OpenSender, `peer` has an active path.
  virtual AcceptReply OpenReceiver(control::Peer& peer, control::ConnId conn_id,
                                   control::Features agreed) = 0;
  virtual absl::StatusOr<Comm*> OpenSender(control::Peer& peer, control::ConnId conn_id,
                                           control::Features agreed,
                                           std::span<const std::byte> conn_params) = 0;

  virtual void OnRecord(control::Peer& peer, const control::Record& record) = 0;
  virtual void OnBeforeSend(control::Peer&) {}
  // Called after OnPeerLost of each of the peer's pending sources.
  virtual void OnPeerLost(control::Peer&) {}
  // See EndpointReset::Observer. Only protocols that use RMA get these calls.
  virtual void OnEndpointReset(uint8_t) {}
  virtual void OnRkeysChanged(uint8_t) {}

  // Runs the protocol's deferred queues.
  virtual void RunDeferred(Instant now) = 0;
  virtual bool HasUnfinishedRequests() const = 0;

  // The worker is about to disconnect, and must start no more writes into peers' memory.
  virtual void StopWriting(const absl::Status&) {}
  virtual bool writing() const { return false; }
  // Whether peers may touch GPU memory although no request is outstanding.
  virtual bool ExposesGpuMemory() const { return false; }
  // The endpoints are about to close, on a provider that needs receives cancelled first.
  virtual void CancelReceives() {}
  // The provider holds no buffer any more. Every comm must fail with `reason`.
  virtual void OnEndpointsClosed(const absl::Status& reason) = 0;
};

// What a worker must know about a protocol before it creates one.
struct ProtocolSpec {
  control::ProtocolParams params;
  size_t max_rails;
  fabric::Rail::Endpoints endpoints;
  size_t packet_size;
  // Access flags for callers' memory: FI_SEND, FI_REMOTE_WRITE and so on.
  uint64_t send_access;
  uint64_t receive_access;
  absl::StatusOr<std::unique_ptr<Protocol>> (*create)(const WorkerResources&);
};

// Budgets for the entries of a CQ, since efa does not protect one against overrun. The remainder is
// for posted receives.
constexpr size_t MaxPacketsInFlight(size_t cq_size) { return cq_size / 4; }
constexpr size_t MaxWritesInFlight(size_t cq_size) { return cq_size / 4; }
constexpr size_t MaxPendingImmediates(size_t cq_size) { return cq_size * 3 / 8; }

}  // namespace weft
