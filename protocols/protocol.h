#pragma once

#include <memory>
#include <span>

#include "protocols/comm.h"
#include "protocols/flusher.h"

namespace weft {

inline absl::Status MalformedAnswer() {
  return absl::UnavailableError("the peer's answer is malformed");
}

// Moves messages over established connections. There is one per worker, called under the worker's
// lock. It posts but never polls, so it is never re-entered.
class Protocol : Pinned {
 public:
  struct Acceptance {
    // Null if the protocol has no comms.
    Comm* receiver;
    // Passed to the other side's OpenSender. Valid until the next call.
    std::span<const std::byte> terms;
  };

  virtual ~Protocol() = default;

  virtual link::Features features() const { return 0; }
  // `agreed` are the features that both ends offer. In OpenSender, `peer` has an active path.
  virtual Acceptance OpenReceiver(link::Peer& peer, link::Token token, link::Features agreed) = 0;
  virtual absl::StatusOr<Comm*> OpenSender(link::Peer& peer, link::Token token,
                                           link::Features agreed,
                                           std::span<const std::byte> terms) = 0;

  virtual void OnRecord(link::Peer& peer, const link::Record& record) = 0;
  virtual void OnDeparture(link::Peer&) {}
  // Called after OnPeerLost of each of the peer's pending sources.
  virtual void OnPeerLost(link::Peer&) {}
  // See EndpointReset::Observer. Only protocols that use RMA get these calls.
  virtual void OnFenced(uint8_t) {}
  virtual void OnRekeyed(uint8_t) {}

  // Runs the protocol's deferred queues.
  virtual void Service(Instant now) = 0;
  virtual bool HasUnfinishedRequests() const = 0;

  // The worker is about to disconnect, and must start no more writes into peers' memory.
  virtual void StopWriting(const absl::Status&) {}
  virtual bool writing() const { return false; }
  // Whether peers may touch GPU memory although no request is outstanding.
  virtual bool ExposesGpuMemory() const { return false; }
  // The endpoints are about to close, on a provider that needs receives cancelled first.
  virtual void CancelReceives() {}
  // The provider holds no buffer any more. Every comm must fail with `reason`.
  virtual void Abandon(const absl::Status& reason) = 0;
};

// What a worker must know about a protocol before it creates one.
struct ProtocolSpec {
  link::Dialect dialect;
  size_t most_rails;
  fabric::Rail::Endpoints endpoints;
  size_t packet_size;
  // Access flags for callers' memory: FI_SEND, FI_REMOTE_WRITE and so on.
  uint64_t send_access;
  uint64_t receive_access;
  absl::StatusOr<std::unique_ptr<Protocol>> (*create)(const Facilities&);
};

// Budgets for the entries of a CQ, since efa does not protect one against overrun. The remainder is
// for posted receives.
constexpr size_t MostPacketsInFlight(size_t queue_size) { return queue_size / 4; }
constexpr size_t MostWritesInFlight(size_t queue_size) { return queue_size / 4; }
constexpr size_t MostImmediatesAwaited(size_t queue_size) { return queue_size * 3 / 8; }

}  // namespace weft
