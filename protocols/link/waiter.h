#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/clock.h"
#include "core/pinned.h"
#include "protocols/telemetry/counts.h"

namespace weft::link {

struct Peer;

// What callers are waiting for from one peer.
struct Wait {
  bool for_progress() const { return (connects | accepts | sends | receives | aborts) != 0; }
  bool any() const { return for_progress() || presence; }
  // "2 sends and 1 receive", or "nothing".
  std::string Describe() const;

  uint32_t connects = 0;
  uint32_t accepts = 0;
  uint32_t sends = 0;
  uint32_t receives = 0;
  uint32_t aborts = 0;
  // Sums of counts of the messages that bypass the channel: those posted, and those that came.
  uint32_t posted = 0;
  uint32_t arrived = 0;
  // It must stay alive, though it may have nothing to say for any length of time.
  bool presence = false;
  // It may write to our memory at any time, without a receive.
  bool exposed = false;
  // A waiter has work for the next survey.
  bool unsettled = false;
};

// Something that may be waiting for a peer, which knows of it for as long as it lives.
class Waiter : Pinned {
 public:
  explicit Waiter(std::shared_ptr<Peer> peer);
  virtual ~Waiter();

  Peer& peer() const { return *peer_; }
  // Adds what it waits for. A watched peer's waiters are asked a few times a second.
  virtual void Survey(Wait& wait, Instant now) = 0;
  // Must neither make nor destroy a waiter.
  virtual void OnPeerLost() {}
  // Moves what it has counted to `counts`.
  virtual void HandIn(telemetry::Counts&) {}

 protected:
  // For Survey to tell the meter of requests, if it listens. One is dated when it is first seen to
  // wait, so that posting it needs no clock.
  void NoteWaiting(telemetry::Awaits awaits, const telemetry::Backlog& backlog) const;
  void NoteWaiting(telemetry::Awaits awaits, Instant& since, Instant now) const;

 private:
  const std::shared_ptr<Peer> peer_;
  size_t place_;
};

// One connect, accept or abort.
class Awaiting final : public Waiter {
 public:
  Awaiting(std::shared_ptr<Peer> peer, uint32_t Wait::* kind)
      : Waiter(std::move(peer)), kind_(kind) {}

  void Survey(Wait& wait, Instant now) override {
    using enum telemetry::Awaits;
    ++(wait.*kind_);
    NoteWaiting(kind_ == &Wait::aborts ? kDelivery : kConnect, since_, now);
  }

 private:
  uint32_t Wait::* const kind_;
  Instant since_;
};

}  // namespace weft::link
