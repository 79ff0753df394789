#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/clock.h"
#include "core/pinned.h"
#include "protocols/telemetry/counts.h"

namespace weft::link {

struct Peer;

// What callers are waiting for from one peer.
struct Wait {
  bool for_progress() const {
    return (connects | accepts | sends | receives | aborts | deliveries) != 0;
  }
  bool any() const { return for_progress() || presence; }
  // "2 sends and 1 receive", or "nothing".
  std::string Describe() const;
  Wait& operator+=(const Wait& other);

  uint32_t connects = 0;
  uint32_t accepts = 0;
  uint32_t sends = 0;
  uint32_t receives = 0;
  uint32_t aborts = 0;
  // Sends that are done, and that a close needs confirmed.
  uint32_t deliveries = 0;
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
  // After a survey that found it waiting for nothing. True if no other could find more before it
  // calls Wake; it is then left out of them.
  virtual bool TryDoze() { return false; }
  // Must neither make nor destroy a waiter.
  virtual void OnPeerLost() {}
  // Moves what it has counted to `counts`.
  virtual void HandIn(telemetry::Counts&) {}

 protected:
  void Wake();
  // For Survey to tell the meter of requests, if it listens. One is dated when it is first seen to
  // wait, so that posting it needs no clock.
  void NoteWaiting(telemetry::Awaits awaits, const telemetry::Backlog& backlog) const;
  void NoteWaiting(telemetry::Awaits awaits, Instant& since, Instant now) const;

 private:
  friend class Waiters;

  const std::shared_ptr<Peer> peer_;
  uint32_t place_ = 0;
  // What its last survey found, while it dozes.
  uint32_t dozing_posted_ = 0;
  uint32_t dozing_arrived_ = 0;
};

// Those of one peer. A survey costs nothing for the ones that doze, however many they are.
class Waiters : Pinned {
 public:
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }

  Wait Survey(Instant now);
  void WakeAll();

 private:
  friend class Waiter;

  void Add(Waiter& waiter);
  void Remove(Waiter& waiter);
  void Wake(Waiter& waiter);
  void Swap(uint32_t one, uint32_t other);

  // Those that are awake come first.
  std::vector<Waiter*> all_;
  uint32_t awake_ = 0;
  // Summed over the others, so that dozing off does not look like progress.
  uint32_t dozing_posted_ = 0;
  uint32_t dozing_arrived_ = 0;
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
