#include "protocols/onesided/initiator.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "protocols/onesided/connection.h"

namespace weft::onesided {

bool Initiator::Accept(Order& order) {
  auto handle = workspace_.op_pool.Allocate(order, *this, workspace_.next_serial);
  if (!handle) return false;
  ++workspace_.next_serial;
  ++unfinished_;
  Op& op = workspace_.ops.Add(std::move(handle));
  if (workspace_.facilities.meter.TakeSample()) [[unlikely]] {
    op.timed = true;
    op.since = Clock::now();
  }
  if (op.local.region != nullptr) ++op.local.region->registration->pins;
  if (connected_) {
    const bool carried = IsCarried(op);
    Start(op, Haste::kFirst);
    // The result can be ignored: RmaInitiator::Add has scheduled the connection, or the rkey reply
    // will.
    if (!carried) std::ignore = mover_.Pump();
  } else {
    awaiting_connection_.Push(&op);
  }
  return true;
}

absl::Status Initiator::OnConnected(std::span<const std::byte> terms) {
  WEFT_RETURN_IF_ERROR(mover_.AcceptTerms(terms));
  connected_ = true;
  while (!awaiting_connection_.empty()) Start(*awaiting_connection_.Pop(), Haste::kNone);
  return absl::OkStatus();
}

void Initiator::Fail(const absl::Status& reason) {
  failure_.Update(reason);
  while (!awaiting_connection_.empty()) Issue(*awaiting_connection_.Pop(), Haste::kNone);
  requester_.Fail(failure_);
  mover_.Fail(failure_);
}

telemetry::Backlog Initiator::Survey(Instant now) {
  if (std::exchange(workspace_.surveyed_at, now) != now) {
    for (const auto& op : workspace_.ops) op->initiator.oldest_ = {};
    for (const auto& op : workspace_.ops) {
      if (op->since == Instant()) op->since = now;
      op->initiator.oldest_ = std::max(op->initiator.oldest_, now - op->since);
    }
  }
  return {unfinished_, unfinished_ != 0 ? oldest_ : Duration()};
}

absl::Status Initiator::TakeFailure() {
  if (std::exchange(write_has_failed_, false)) ledger_.WithholdAll();
  return std::exchange(unflushed_failure_, {});
}

void Initiator::OnAnswered(Op& op) { Finish(op); }

void Initiator::OnMoved(Op& op) {
  if (op.kind == Op::Kind::kPut && op.failure.ok() && op.BecomeSignal()) {
    op.strong ? ledger_.Hold(op) : Issue(op, Haste::kNone);
  } else {
    // A later strong signal would imply that this failed signal was applied.
    write_has_failed_ |= op.kind == Op::Kind::kAtomic && !op.fetches && !op.failure.ok();
    Finish(op);
  }
  while (Op* signal = ledger_.Release()) Issue(*signal, Haste::kNone);
}

void Initiator::OnMoverHasWork() { connection_.Schedule(); }

inline bool Initiator::IsCarried(const Op& op) const {
  if (op.kind == Op::Kind::kAtomic) return !op.target.key.Has(Key::kNativeAtomics);
  if (op.target.key.Has(Key::kOnGpu) || (op.local.region != nullptr && op.local.region->on_gpu()) ||
      op.bytes().size() > requester_.largest()) {
    return false;
  }
  if (op.signal_word) return !op.signal_word->key.Has(Key::kNativeAtomics);
  // An RDMA NIC does not need the target's CPU, which may be busy, so only software providers
  // emulate.
  return workspace_.facilities.rails.front()->nic().profile.hardware == fabric::Hardware::kNone;
}

// Emulated puts need no entry in `signal_order_`, since a signal that follows one is emulated too.
void Initiator::Start(Op& op, Haste haste) {
  if (op.kind == Op::Kind::kPut && !IsCarried(op)) {
    ledger_.Enter(op);
    mover_.Add(op);
  } else if (op.strong && !ledger_.empty()) {
    ledger_.Hold(op);
  } else {
    Issue(op, haste);
  }
}

void Initiator::Issue(Op& op, Haste haste) {
  if (!failure_.ok() || (op.strong && (write_has_failed_ || op.withheld))) [[unlikely]] {
    op.failure =
        !failure_.ok()
            ? failure_
            : absl::AbortedError(
                  "the strong signal was withheld, as an earlier put or signal has failed");
    return Finish(op);
  }
  if (IsCarried(op)) {
    // Records are applied in order, so later signals need not wait for this operation.
    ledger_.Strike(op);
    return requester_.Ask(op, haste);
  }
  if (op.kind == Op::Kind::kAtomic) ledger_.Enter(op);
  mover_.Add(op);
}

inline void Initiator::Count(const Op& op) {
  using enum link::Meter::Kind;
  // A put may have been converted to its signal by now, and still counts as a put.
  const bool atomic = op.kind == Op::Kind::kAtomic && (op.fetches || op.local.bytes.empty());
  const size_t size = atomic ? op.atomic.width : op.local.bytes.size();
  (op.kind == Op::Kind::kGet ? line_.received : line_.sent).Add(size);
  if (op.timed) [[unlikely]] {
    const link::Meter::Kind transfer = op.kind == Op::Kind::kGet ? kGet : kPut;
    line_.meter().OnTimed(line_.peer(), atomic ? kAtomic : transfer, op.since, size);
  }
}

void Initiator::Finish(Op& op) {
  ledger_.Strike(op);
  absl::Status status;
  if (!op.failure.ok()) [[unlikely]] {
    status = connection_.Report(op.failure);
    write_has_failed_ |= op.kind == Op::Kind::kPut;
    unflushed_failure_.Update(status);
    workspace_.unflushed_failure.Update(status);
  } else {
    if (op.bounce && op.kind == Op::Kind::kGet) Emit(op.bounce.bytes(), op.local.bytes.data());
    Count(op);
  }
  if (op.local.region != nullptr) --op.local.region->registration->pins;
  if (op.callback.run != nullptr) {
    workspace_.mail->Add({op.callback, &connection_.user(), std::move(status),
                          op.local.bytes.data(), op.local.region});
  }
  for (PendingFlush* flush : workspace_.flushes) {
    if (op.serial < flush->before && (flush->only == nullptr || flush->only == this)) --flush->left;
  }
  --unfinished_;
  workspace_.op_pool.Release(workspace_.ops.Remove(op));
}

}  // namespace weft::onesided
