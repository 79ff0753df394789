#pragma once

#include "protocols/onesided/shared_state.h"
#include "protocols/onesided/signal_order_queue.h"
#include "protocols/onesided/sw_rma_initiator.h"

namespace weft::onesided {

// Runs the puts, gets and atomics for one peer: chooses between NIC RMA and emulation, issues a
// signal only after its data has landed, and completes each operation exactly once.
class OpDispatcher final : RmaInitiator::Owner, NonMovable {
 public:
  OpDispatcher(SharedState& shared, Connection& connection, RecordWriter& records)
      : shared_(shared),
        connection_(connection),
        records_(records),
        sw_rma_(records, *this),
        rma_(shared.rma, records, *this) {}

  // Returns false if the operation cannot be allocated.
  [[nodiscard]] bool Submit(OpParams& params);
  // Starts the operations that were waiting for the connection.
  absl::Status OnConnected(std::span<const std::byte> conn_params);
  void Fail(const absl::Status& reason);

  size_t unfinished() const { return unfinished_; }
  telemetry::Backlog CollectBacklog(Instant now);
  // Returns and clears the first failure since the last call. New strong signals are then allowed.
  absl::Status TakeFailure();

  SwRmaInitiator& sw_rma() { return sw_rma_; }
  RmaInitiator& rma() { return rma_; }

 private:
  void OnEmulatedDone(Op& op) override;
  void OnRmaDone(Op& op) override;
  void OnRmaHasWork() override;

  // Whether the operation is sent as a record, for the peer's CPU to apply.
  bool IsEmulated(const Op& op) const;
  void Start(Op& op, SendUrgency urgency);
  void Issue(Op& op, SendUrgency urgency);
  void Complete(Op& op);
  void UpdateStats(const Op& op);

  SharedState& shared_;
  Connection& connection_;
  RecordWriter& records_;
  SwRmaInitiator sw_rma_;
  RmaInitiator rma_;
  SignalOrderQueue signal_order_;
  bool connected_ = false;
  RingQueue<Op*> awaiting_connection_;
  size_t unfinished_ = 0;
  // The age of the oldest operation, as of SharedState::backlog_collected_at.
  Duration oldest_age_{};
  // Once set, every new operation fails with it.
  absl::Status failure_;
  absl::Status unflushed_failure_;
  bool write_has_failed_ = false;
};

}  // namespace weft::onesided
