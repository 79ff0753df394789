#include "protocols/onesided/op_dispatcher.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "protocols/onesided/connection.h"

namespace weft::onesided {

bool OpDispatcher::Submit(OpParams& params) {
  auto handle = shared_.op_pool.Allocate(params, *this, shared_.next_serial);
  if (!handle) return false;
  ++shared_.next_serial;
  ++unfinished_;
  Op& op = shared_.ops.Add(std::move(handle));
  if (shared_.resources.stats.TakeLatencySample()) [[unlikely]] {
    op.timed = true;
    op.since = Clock::now();
  }
  if (connected_) {
    const bool emulated = IsEmulated(op);
    Start(op, SendUrgency::kFirst);
    // The result can be ignored: RmaInitiator::Add has scheduled the connection, or the rkey reply
    // will.
    if (!emulated) std::ignore = rma_.Progress();
  } else {
    awaiting_connection_.Push(&op);
  }
  return true;
}

absl::Status OpDispatcher::OnConnected(std::span<const std::byte> conn_params) {
  WEFT_RETURN_IF_ERROR(rma_.SetConnParams(conn_params));
  connected_ = true;
  while (!awaiting_connection_.empty()) Start(*awaiting_connection_.Pop(), SendUrgency::kDeferred);
  return absl::OkStatus();
}

void OpDispatcher::Fail(const absl::Status& reason) {
  failure_.Update(reason);
  while (!awaiting_connection_.empty()) Issue(*awaiting_connection_.Pop(), SendUrgency::kDeferred);
  sw_rma_.Fail(failure_);
  rma_.Fail(failure_);
}

telemetry::Backlog OpDispatcher::CollectBacklog(Instant now) {
  if (std::exchange(shared_.backlog_collected_at, now) != now) {
    for (const auto& op : shared_.ops) op->dispatcher.oldest_age_ = {};
    for (const auto& op : shared_.ops) {
      if (op->since == Instant()) op->since = now;
      op->dispatcher.oldest_age_ = std::max(op->dispatcher.oldest_age_, now - op->since);
    }
  }
  return {unfinished_, unfinished_ != 0 ? oldest_age_ : Duration()};
}

absl::Status OpDispatcher::TakeFailure() {
  if (std::exchange(write_has_failed_, false)) signal_order_.MarkAllAfterFailure();
  return std::exchange(unflushed_failure_, {});
}

void OpDispatcher::OnEmulatedDone(Op& op) { Complete(op); }

void OpDispatcher::OnRmaDone(Op& op) {
  if (op.kind == Op::Kind::kPut && op.failure.ok() && op.ConvertToSignal()) {
    op.strong ? signal_order_.Hold(op) : Issue(op, SendUrgency::kDeferred);
  } else {
    // A later strong signal would imply that this failed signal was applied.
    write_has_failed_ |= op.kind == Op::Kind::kAtomic && !op.fetches && !op.failure.ok();
    Complete(op);
  }
  while (Op* signal = signal_order_.ReleaseNext()) Issue(*signal, SendUrgency::kDeferred);
}

void OpDispatcher::OnRmaHasWork() { connection_.Schedule(); }

inline bool OpDispatcher::IsEmulated(const Op& op) const {
  if (op.kind == Op::Kind::kAtomic) return !op.target.rkey.HasFlag(Rkey::kNativeAtomics);
  if (op.target.rkey.HasFlag(Rkey::kOnGpu) ||
      (op.local.region != nullptr && op.local.region->on_gpu()) ||
      op.bytes().size() > sw_rma_.max_size()) {
    return false;
  }
  if (op.signal_word) return !op.signal_word->rkey.HasFlag(Rkey::kNativeAtomics);
  // An RDMA NIC does not need the target's CPU, which may be busy, so only software providers
  // emulate.
  return shared_.resources.rails.profile().hardware == fabric::Hardware::kNone;
}

// Emulated puts need no entry in `signal_order_`, since a signal that follows one is emulated too.
void OpDispatcher::Start(Op& op, SendUrgency urgency) {
  if (op.kind == Op::Kind::kPut && !IsEmulated(op)) {
    signal_order_.Push(op);
    rma_.Add(op);
  } else if (op.strong && !signal_order_.empty()) {
    signal_order_.Hold(op);
  } else {
    Issue(op, urgency);
  }
}

void OpDispatcher::Issue(Op& op, SendUrgency urgency) {
  if (!failure_.ok() || (op.strong && (write_has_failed_ || op.after_failure))) [[unlikely]] {
    op.failure =
        !failure_.ok()
            ? failure_
            : absl::AbortedError(
                  "the strong signal was withheld, as an earlier put or signal has failed");
    return Complete(op);
  }
  if (IsEmulated(op)) {
    // Records are applied in order, so later signals need not wait for this operation.
    signal_order_.Complete(op);
    return sw_rma_.Post(op, urgency);
  }
  if (op.kind == Op::Kind::kAtomic) signal_order_.Push(op);
  rma_.Add(op);
}

inline void OpDispatcher::UpdateStats(const Op& op) {
  using enum control::WorkerStats::Kind;
  // A put may have been converted to its signal by now, and still counts as a put.
  const bool atomic = op.kind == Op::Kind::kAtomic && (op.fetches || op.local.bytes.empty());
  const size_t size = atomic ? op.atomic.width : op.local.bytes.size();
  (op.kind == Op::Kind::kGet ? records_.received : records_.sent).Add(size);
  if (op.timed) [[unlikely]] {
    const control::WorkerStats::Kind transfer = op.kind == Op::Kind::kGet ? kGet : kPut;
    records_.stats().OnTimed(records_.peer(), atomic ? kAtomic : transfer, op.since, size);
  }
}

void OpDispatcher::Complete(Op& op) {
  signal_order_.Complete(op);
  absl::Status status;
  if (!op.failure.ok()) [[unlikely]] {
    status = connection_.ReportFailure(op.failure);
    write_has_failed_ |= op.kind == Op::Kind::kPut;
    unflushed_failure_.Update(status);
    shared_.unflushed_failure.Update(status);
  } else {
    if (op.bounce && op.kind == Op::Kind::kGet)
      WriteBytes(op.bounce.bytes(), op.local.bytes.data());
    UpdateStats(op);
  }
  if (op.callback.run != nullptr) {
    shared_.batch->Add({op.callback, &connection_.user_peer(), std::move(status),
                        op.local.bytes.data(), op.local.region});
  }
  for (PendingFlush* flush : shared_.flushes) {
    if (op.serial < flush->serial_limit &&
        (flush->dispatcher == nullptr || flush->dispatcher == this))
      --flush->remaining;
  }
  --unfinished_;
  shared_.op_pool.Release(shared_.ops.Remove(op));
}

}  // namespace weft::onesided
