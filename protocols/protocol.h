#pragma once

#include <memory>
#include <span>

#include "protocols/comm.h"

namespace weft {

// How messages move once the handshake has made a connection. One per station, which calls it under
// its lock. It posts but never polls, so no call re-enters it.
class Protocol : Pinned {
 public:
  struct Acceptance {
    Comm& receiver;
    // For the other side's OpenSender. Valid until the next call.
    std::span<const std::byte> terms;
  };

  virtual ~Protocol() = default;

  virtual link::ProtocolId id() const = 0;
  virtual Acceptance OpenReceiver(link::Peer& peer, link::Token token) = 0;
  virtual absl::StatusOr<Comm*> OpenSender(link::Peer& peer, link::Token token,
                                           std::span<const std::byte> terms) = 0;

  virtual void OnRecord(link::Peer& peer, const link::Record& record) = 0;
  virtual void OnPeerLost(link::Peer& peer) = 0;

  // Work that was put off until after a poll: retries, reports, clearing up.
  bool wants_service() const { return wants_service_; }
  virtual void Service(Instant now) = 0;
  virtual bool HasUnfinishedRequests() const = 0;

  // The endpoint has been shut: every buffer is back, and every comm fails with `reason`.
  virtual void Abandon(const absl::Status& reason) = 0;

 protected:
  bool wants_service_ = false;
};

using ProtocolFactory = absl::StatusOr<std::unique_ptr<Protocol>> (*)(const Facilities&);

}  // namespace weft
