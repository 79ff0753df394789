#include "protocols/base/comm.h"

#include <utility>

#include "core/status.h"

namespace weft {

absl::Status TruncationError(size_t receive_size) {
  return absl::FailedPreconditionError(
      absl::StrCat("the message is longer than its receive of ", receive_size,
                   " bytes; do all ranks make the same call with the same count and type?"));
}

absl::Status SenderClosedError() {
  return absl::UnavailableError("the sender closed the connection without sending this message");
}

absl::Status ReceiverClosedError() {
  return absl::UnavailableError("the receiver has closed the connection");
}

ResultCode Comm::Send(std::byte*, size_t, int, MrHandle*, void*& request_handle) noexcept {
  return RejectWrongDirection(request_handle);
}

ResultCode Comm::Receive(std::byte*, size_t, int, MrHandle*, void*& request_handle) noexcept {
  return RejectWrongDirection(request_handle);
}

ResultCode Comm::RejectWrongDirection(void*& request_handle) noexcept try {
  request_handle = nullptr;
  resources_.log.Warn("a send was posted to a receive comm, or a receive to a send comm");
  return ResultCode::kInvalidArgument;
} catch (const std::exception& error) {
  return ResultFromException(error);
}

void Comm::FailOnProtocolError() {
  Stop(MarkForStderr(absl::UnavailableError("the peer sent a malformed message")));
}

bool Comm::MarkStopped(const absl::Status& reason) {
  if (stopped()) return false;
  stop_reason_ = reason;
  Schedule();
  return true;
}

bool Comm::RunDeferred(Instant now) {
  scheduled_ = false;
  Progress(now);
  Resume();
  return released_ && !scheduled_ && !NeededByPeer() && !HasPostedBuffers();
}

// Disabling the fast path sends the next post through Submit, which calls MarkActive. So the fast
// path never has to.
bool Comm::TryMarkIdle() {
  if (scheduled_ || !fast_path_ok() || HasPostedBuffers()) return false;
  fast_path_enabled_ = false;
  return true;
}

void Comm::Resume() {
  MarkActive();
  fast_path_enabled_ = !scheduled_ && fast_path_ok();
}

void Comm::DrainCounters(telemetry::Counts& counts) {
  (direction_ == Direction::kSend ? counts.sent : counts.received) +=
      std::exchange(completed_traffic_, {});
}

ResultCode Comm::ReportFailure(const absl::Status& failure) {
  if (failure == last_reported_) return ToResultCode(failure);
  last_reported_ = failure;
  resources_.stats.OnError(direction_ == Direction::kSend ? "send failed" : "receive failed",
                           &peer(), failure);
  resources_.stats.BeforeReturningError();
  resources_.log.ReportFailure(
      Annotate(absl::StrCat(direction_ == Direction::kSend ? "send to " : "receive from ",
                            peer().name(), " over ", resources_.device_name),
               failure));
  return ToResultCode(failure);
}

}  // namespace weft
