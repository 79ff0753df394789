#pragma once

#include "protocols/onesided/ledger.h"
#include "protocols/onesided/requester.h"
#include "protocols/onesided/workspace.h"

namespace weft::onesided {

// Runs the puts, gets and atomics for one peer: chooses between NIC RMA and emulation, issues a
// signal only after its data has landed, and completes each operation exactly once.
class Initiator final : Mover::Owner, Pinned {
 public:
  Initiator(Workspace& workspace, Connection& connection, Line& line)
      : workspace_(workspace),
        connection_(connection),
        line_(line),
        requester_(line, *this),
        mover_(workspace.moving, line, *this) {}

  // Returns false if the operation cannot be allocated.
  [[nodiscard]] bool Accept(Order& order);
  // Starts the operations that were waiting for the connection.
  absl::Status OnConnected(std::span<const std::byte> terms);
  void Fail(const absl::Status& reason);

  size_t unfinished() const { return unfinished_; }
  telemetry::Backlog Survey(Instant now);
  // Returns and clears the first failure since the last call. New strong signals are then allowed.
  absl::Status TakeFailure();

  Requester& requester() { return requester_; }
  Mover& mover() { return mover_; }

 private:
  void OnAnswered(Op& op) override;
  void OnMoved(Op& op) override;
  void OnMoverHasWork() override;

  // Whether the operation is sent as a record, for the peer's CPU to apply.
  bool IsCarried(const Op& op) const;
  void Start(Op& op, Haste haste);
  void Issue(Op& op, Haste haste);
  void Finish(Op& op);
  void Count(const Op& op);

  Workspace& workspace_;
  Connection& connection_;
  Line& line_;
  Requester requester_;
  Mover mover_;
  Ledger ledger_;
  bool connected_ = false;
  Fifo<Op*> awaiting_connection_;
  size_t unfinished_ = 0;
  // The age of the oldest operation, as of SharedState::backlog_collected_at.
  Duration oldest_{};
  // Once set, every new operation fails with it.
  absl::Status failure_;
  absl::Status unflushed_failure_;
  bool write_has_failed_ = false;
};

}  // namespace weft::onesided
