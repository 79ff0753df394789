#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/clock.h"
#include "core/non_movable.h"
#include "protocols/control/pending_ops.h"
#include "telemetry/counts.h"

namespace weft::control {

class Peer;

// An object, such as a comm, that may have operations waiting on a peer. It is registered with the
// peer for its whole lifetime.
class PendingSource : NonMovable {
 public:
  explicit PendingSource(std::shared_ptr<Peer> peer);
  virtual ~PendingSource();

  Peer& peer() const { return *peer_; }
  // Adds this source's operations to `pending`. Called a few times a second for a monitored peer.
  virtual void CollectPending(PendingOps& pending, Instant now) = 0;
  // Called when CollectPending has found nothing. Returns true if the source will call MarkActive
  // before it has anything again; CollectPending skips it until then.
  virtual bool TryMarkIdle() { return false; }
  // Must not create or destroy a PendingSource.
  virtual void OnPeerLost() {}
  // Moves this source's counters into the argument.
  virtual void DrainCounters(telemetry::Counts&) {}

 protected:
  void MarkActive();
  // For CollectPending: report waiting requests to the metrics, if those are on. The second form
  // sets `since` when it first sees a request, so that posting does not have to read the clock.
  void RecordBacklog(telemetry::WaitReason reason, const telemetry::Backlog& backlog) const;
  void RecordBacklog(telemetry::WaitReason reason, Instant& since, Instant now) const;

 private:
  friend class PendingSources;

  const std::shared_ptr<Peer> peer_;
  uint32_t index_ = 0;
  // While the source is idle, the counts that it last reported.
  uint32_t idle_posted_ = 0;
  uint32_t idle_arrived_ = 0;
};

// One peer's sources. Idle sources cost CollectPending nothing, however many there are.
class PendingSources : NonMovable {
 public:
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }

  PendingOps CollectPending(Instant now);
  void MarkAllActive();

 private:
  friend class PendingSource;

  void Add(PendingSource& source);
  void Remove(PendingSource& source);
  void MarkActive(PendingSource& source);
  void Swap(uint32_t one, uint32_t other);

  // The first `active_count_` are active, and the rest idle.
  std::vector<PendingSource*> all_;
  uint32_t active_count_ = 0;
  // Summed over the idle sources, so that a source going idle does not look like progress.
  uint32_t idle_posted_ = 0;
  uint32_t idle_arrived_ = 0;
};

// One pending connect, accept or abort.
class PendingControlOp final : public PendingSource {
 public:
  PendingControlOp(std::shared_ptr<Peer> peer, uint32_t PendingOps::* kind)
      : PendingSource(std::move(peer)), kind_(kind) {}

  void CollectPending(PendingOps& pending, Instant now) override {
    using enum telemetry::WaitReason;
    ++(pending.*kind_);
    RecordBacklog(kind_ == &PendingOps::aborts ? kDelivery : kConnect, since_, now);
  }

 private:
  uint32_t PendingOps::* const kind_;
  Instant since_;
};

}  // namespace weft::control
