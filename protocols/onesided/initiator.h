#pragma once

#include "protocols/onesided/ledger.h"
#include "protocols/onesided/requester.h"
#include "protocols/onesided/workspace.h"

namespace weft::onesided {

// Sees the puts, gets and atomics for one peer through: chooses the way of each, sends a signal
// only behind its data, and ends each exactly once.
class Initiator final : Mover::Owner, Pinned {
 public:
  Initiator(Workspace& workspace, Connection& connection, Line& line)
      : workspace_(workspace),
        connection_(connection),
        line_(line),
        requester_(line, *this),
        mover_(workspace.moving, line, *this) {}

  // False if there is no room for it.
  [[nodiscard]] bool Accept(Order& order);
  // Starts what has waited for the connection.
  absl::Status OnConnected(std::span<const std::byte> terms);
  void Fail(const absl::Status& reason);

  size_t unfinished() const { return unfinished_; }
  telemetry::Backlog Survey(Instant now);
  // The first since the last call. After that, strong signals go again.
  absl::Status TakeFailure();

  Requester& requester() { return requester_; }
  Mover& mover() { return mover_; }

 private:
  void OnAnswered(Op& op) override;
  void OnMoved(Op& op) override;
  void OnMoverHasWork() override;

  // Whether it travels as a record, for the peer's CPU to apply.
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
  // As of the workspace's last survey.
  Duration oldest_{};
  // Set once nothing can be started.
  absl::Status failure_;
  absl::Status unflushed_failure_;
  bool write_has_failed_ = false;
};

}  // namespace weft::onesided
