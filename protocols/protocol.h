#pragma once

#include <memory>
#include <span>

#include "protocols/comm.h"
#include "protocols/flusher.h"

namespace weft {

inline absl::Status MalformedAnswer() {
  return absl::UnavailableError("the peer's answer is malformed");
}

// How messages move once the handshake has made a connection. One per station, which calls it under
// its lock. It posts but never polls, so no call re-enters it.
class Protocol : Pinned {
 public:
  struct Acceptance {
    // Null if the protocol has no comms.
    Comm* receiver;
    // For the other side's OpenSender. Valid until the next call.
    std::span<const std::byte> terms;
  };

  virtual ~Protocol() = default;

  virtual link::Features features() const { return 0; }
  // `agreed` are the features that both ends have. A sender's peer has a path for data.
  virtual Acceptance OpenReceiver(link::Peer& peer, link::Token token, link::Features agreed) = 0;
  virtual absl::StatusOr<Comm*> OpenSender(link::Peer& peer, link::Token token,
                                           link::Features agreed,
                                           std::span<const std::byte> terms) = 0;

  virtual void OnRecord(link::Peer& peer, const link::Record& record) = 0;
  virtual void OnDeparture(link::Peer&) {}
  // Its waiters have been told.
  virtual void OnPeerLost(link::Peer&) {}
  // As for a link::Fence::Observer. Only a protocol that writes is ever fenced.
  virtual void OnFenced(uint8_t) {}
  virtual void OnRekeyed(uint8_t) {}

  // Serves its agendas.
  virtual void Service(Instant now) = 0;
  virtual bool HasUnfinishedRequests() const = 0;

  // The goodbye is near: starts no more writes into peers' memory.
  virtual void StopWriting(const absl::Status&) {}
  virtual bool writing() const { return false; }
  // Whether peers may touch GPU memory although no request is outstanding.
  virtual bool ExposesGpuMemory() const { return false; }
  // The endpoint is about to be shut, and would leave them posted.
  virtual void CancelReceives() {}
  // The endpoint has been shut: every buffer is back, and every comm fails with `reason`.
  virtual void Abandon(const absl::Status& reason) = 0;
};

// What must be known of a protocol before there is a station to run it.
struct ProtocolSpec {
  link::Dialect dialect;
  size_t most_rails;
  fabric::Rail::Endpoints endpoints;
  size_t packet_size;
  // What callers' memory is registered for, in libfabric's FI_SEND, FI_REMOTE_WRITE and so on.
  uint64_t send_access;
  uint64_t receive_access;
  absl::StatusOr<std::unique_ptr<Protocol>> (*create)(const Facilities&);
};

// How a completion queue's entries are shared out, since efa does not guard one against overrun.
// The rest is for the posted receives.
constexpr size_t MostPacketsInFlight(size_t queue_size) { return queue_size / 4; }
constexpr size_t MostWritesInFlight(size_t queue_size) { return queue_size / 4; }
constexpr size_t MostImmediatesAwaited(size_t queue_size) { return queue_size * 3 / 8; }

}  // namespace weft
