// The Worker methods that wait for peers: closing, deregistering and disconnecting.

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "protocols/base/worker.h"

namespace weft {
namespace {

// How long an abort waits for a silent peer. A live peer answers within its progress thread's
// longest sleep.
constexpr Duration kAbortTimeout = std::chrono::seconds(2);
// A disconnect is best effort, and waits only for the local provider to send it.
constexpr Duration kDisconnectTimeout = std::chrono::milliseconds(200);
// Granted even when the close budget is spent. Enough for work that needs no peer, such as
// fi_cancel.
constexpr Duration kMinLocalWait = std::chrono::milliseconds(10);

std::optional<Instant> AbortDeadline(std::optional<Instant> since) {
  return since ? std::optional(*since + kAbortTimeout) : std::nullopt;
}

}  // namespace

bool Worker::Close(Comm& comm) {
  LockGuard guard(lock_);
  MarkUsed();
  stats_.RecordEvent("comm closed", &comm.peer());
  control::PendingOps pending;
  comm.CollectPending(pending, Clock::now());
  if (pending.sends != 0 || pending.receives != 0) close_budget_->MarkAborted();
  comm.Stop(absl::CancelledError("the comm was closed"));
  ReclaimBuffers(comm, [&comm] { return comm.HasPostedBuffers(); });
  const bool acked = PollWhile([&comm] {
    return comm.NeedsDeliveryAck() ? AbortDeadline(control::ControlPlane::AckWaitStart(comm.peer()))
                                   : std::nullopt;
  });
  if (!acked && close_budget_->aborted()) control_plane_->ReportUnacked(comm.peer());
  const bool delivered = acked && !comm.peer().failure;
  flusher_.ReleaseFlushesOf(comm);
  comm.Release();
  --open_comms_;
  PollAll();
  return delivered;
}

absl::Status Worker::Deregister(Comm& comm, MrHandle* mr_handle) {
  std::unique_ptr<MrHandle> owned;
  {
    LockGuard guard(lock_);
    if (!mr_handles_.contains(mr_handle)) {
      return absl::InvalidArgumentError("this memory handle is not registered");
    }
    // The handle stays in the table during the wait, so that the progress thread sees it in use.
    if (mr_handle->inflight != 0) {
      MarkUsed();
      close_budget_->MarkAborted();
      comm.Stop(absl::CancelledError("its memory was deregistered while requests were in flight"));
      ReclaimBuffers(comm, [mr_handle] { return mr_handle->inflight != 0; });
    }
    if (auto entry = mr_handles_.extract(mr_handle)) owned = std::move(entry.value());
  }
  if (owned == nullptr)
    return absl::InvalidArgumentError("this memory handle was deregistered twice");
  return MultiRailMrCache::Deregister(std::move(owned));
}

void Worker::RequestDeliveryAcks() {
  LockGuard guard(lock_);
  control_plane_->RequestDeliveryAcks(Clock::now());
  if (control_plane_->has_pending_work()) PollAll();
}

void Worker::RequestFinalAcks() {
  {
    LockGuard guard(lock_);
    control_plane_->RequestFinalAcks(Clock::now());
  }
  RequestDeliveryAcks();
}

void Worker::AwaitAcksWithTimeout() {
  LockGuard guard(lock_);
  PollWhile([&control_plane = *control_plane_] {
    return AbortDeadline(control_plane.LatestAckWaitStart());
  });
}

void Worker::AwaitDeliveries() {
  LockGuard guard(lock_);
  // If a peer stays silent, the liveness monitor ends this loop by declaring it lost.
  for (Backoff backoff; failure_.ok() && control_plane_->RequireDeliveryAcks();)
    BackOff(PollAll(), backoff);
}

void Worker::ReportUndelivered(bool aborting) {
  LockGuard guard(lock_);
  control_plane_->ReportUndelivered(aborting);
}

bool Worker::HasRequestsInFlight() {
  LockGuard guard(lock_);
  return failure_.ok() && control_plane_->HasRequests(Clock::now());
}

void Worker::WaitWhile(absl::FunctionRef<bool()> busy) {
  LockGuard guard(lock_);
  const Instant start = Clock::now();
  PollWhile([&] { return busy() ? AbortDeadline(start) : std::nullopt; });
}

bool Worker::IsResponsive() {
  const Instant deadline = Clock::now() + kDisconnectTimeout;
  for (Backoff backoff; Clock::now() < deadline; backoff.Wait()) {
    if (lock_.TryLock()) {
      lock_.Unlock();
      return true;
    }
  }
  return false;
}

void Worker::Disconnect() {
  LockGuard guard(lock_);
  stats_.RecordEvent("endpoint closed", nullptr);
  const absl::Status reason = absl::CancelledError("the communicator was finalized");
  SendDisconnect(reason);
  // Close now and not in the destructor, so that all of a rank's workers have begun to close before
  // any is waited for.
  if (failure_.ok()) CloseRails(reason);
}

void Worker::SendDisconnect(const absl::Status& reason) {
  protocol_->StopWriting(reason);
  // Poll first, to learn which peers have already disconnected and need not be told.
  PollAll();
  control::ControlPlane& control_plane = *control_plane_;
  control_plane.SendDisconnect(!protocol_->writing());
  const Instant deadline = Clock::now() + kDisconnectTimeout;
  PollWhile([&] { return control_plane.drained() ? std::nullopt : std::optional(deadline); },
            kMinLocalWait);
}

bool Worker::PollWhile(absl::FunctionRef<std::optional<Instant>()> deadline, Duration min_wait) {
  const Instant start = Clock::now();
  const Instant last = start + std::max(close_budget_->remaining(), min_wait);
  const absl::Cleanup charge_budget = [&] { close_budget_->Spend(Clock::now() - start); };
  Backoff backoff;
  for (std::optional<Instant> wanted; failure_.ok() && (wanted = deadline());) {
    // Poll before checking the time, since the reply may already be in the CQ.
    const bool completed = PollAll();
    if (Clock::now() >= std::min(*wanted, last)) return !deadline();
    BackOff(completed, backoff);
  }
  return true;
}

void Worker::BackOff(bool completed, Backoff& backoff) {
  if (completed) {
    backoff = {};
    return;
  }
  lock_.Unlock();
  backoff.Wait();
  lock_.Lock();
}

// A posted send or a matched receive cannot be cancelled. It completes if the peer is alive;
// otherwise only closing the endpoint makes the provider release its buffer.
void Worker::ReclaimBuffers(const Comm& comm, absl::FunctionRef<bool()> still_posted) {
  if (!still_posted()) return;
  control::Peer& peer = comm.peer();
  const control::PendingControlOp abort(peer.shared_from_this(), &control::PendingOps::aborts);
  stats_.RecordEvent("abort", &peer);
  control_plane_->Monitor(peer);
  const Instant start = Clock::now();
  const auto deadline = [&]() -> std::optional<Instant> {
    if (!still_posted()) return std::nullopt;
    const Instant silent_since =
        peer.failure ? peer.failure->silent_since : Clock::now() - peer.liveness.silence;
    return std::max(silent_since + kAbortTimeout, start + kDisconnectTimeout);
  };
  if (PollWhile(deadline, kMinLocalWait)) return;
  const absl::Status reason = absl::UnavailableError(
      absl::StrCat("a transfer with ", peer.name,
                   " was aborted, and did not end within the time that an abort may take"));
  // Without a disconnect, the other peers would wait for ever.
  SendDisconnect(reason);
  Fail(reason);
}

void Worker::Fail(const absl::Status& reason) {
  if (!failure_.ok()) return;
  CloseRails(Annotate(absl::StrCat("this communicator's endpoint on ", device_name_, " is closed"),
                      reason));
  stats_.OnError("endpoint failed", nullptr, failure_);
  log_.WarnToStderr(failure_.message());
}

void Worker::CloseRails(const absl::Status& failure) {
  failure_ = failure;
  failed_ = true;
  CloseEndpoints();
  stats_.OnClosed();
  flusher_.FailAll(failure_);
  protocol_->OnEndpointsClosed(failure_);
}

void Worker::CloseEndpoints() {
  // Without a protocol, Start has failed and nothing was posted.
  if (protocol_ != nullptr && rails_.front()->needs_receives_cancelled()) {
    control_plane_->CancelReceives();
    protocol_->CancelReceives();
  }
  using enum fabric::Closer::Traffic;
  const bool interrupted = protocol_ != nullptr && protocol_->HasUnfinishedRequests();
  for (const auto& rail : rails_) rail->CloseEndpoints(interrupted ? kInterrupted : kEnded);
  for (const auto& rail : rails_) rail->WaitUntilClosed();
}

}  // namespace weft
