#include "protocols/comm.h"

#include <utility>

#include "core/status.h"

namespace weft {

absl::Status TooLongFor(size_t receive_size) {
  return absl::FailedPreconditionError(
      absl::StrCat("the message is longer than its receive of ", receive_size,
                   " bytes; do all ranks make the same call with the same count and type?"));
}

absl::Status SenderClosed() {
  return absl::UnavailableError("the sender closed the connection without sending this message");
}

absl::Status ReceiverClosed() {
  return absl::UnavailableError("the receiver has closed the connection");
}

Blame Comm::Send(std::byte*, size_t, int, Registration*, void*& ticket) noexcept {
  return RefuseDirection(ticket);
}

Blame Comm::Receive(std::byte*, size_t, int, Registration*, void*& ticket) noexcept {
  return RefuseDirection(ticket);
}

Blame Comm::RefuseDirection(void*& ticket) noexcept try {
  ticket = nullptr;
  facilities_.log.Warn("a message was posted to a comm that goes the other way");
  return Blame::kArgument;
} catch (const std::exception& error) {
  return Survive(error);
}

void Comm::StopForNonsense() {
  Stop(MarkAlarming(absl::UnavailableError("the peer sent a malformed message")));
}

bool Comm::MarkStopped(const absl::Status& reason) {
  if (stopped()) return false;
  stop_reason_ = reason;
  Schedule();
  return true;
}

bool Comm::Attend(Instant now) {
  scheduled_ = false;
  Advance(now);
  Resume();
  return released_ && !scheduled_ && !NeededByPeer() && !LendsBuffers();
}

// Disabling the fast path sends the next post through Submit, which calls MarkActive. So the fast
// path never has to.
bool Comm::TryDoze() {
  if (scheduled_ || !unhindered() || LendsBuffers()) return false;
  clear_ = false;
  return true;
}

void Comm::Resume() {
  Wake();
  clear_ = !scheduled_ && unhindered();
}

void Comm::HandIn(telemetry::Counts& counts) {
  (direction_ == Direction::kSend ? counts.sent : counts.received) += std::exchange(done_, {});
}

Blame Comm::Report(const absl::Status& failure) {
  if (failure == last_reported_) return BlameFor(failure);
  last_reported_ = failure;
  facilities_.meter.OnError(direction_ == Direction::kSend ? "send failed" : "receive failed",
                            &peer(), failure);
  facilities_.meter.BeforeReturningError();
  facilities_.log.Failure(
      Annotate(absl::StrCat(direction_ == Direction::kSend ? "send to " : "receive from ",
                            peer().name, " over ", facilities_.device_name),
               failure));
  return BlameFor(failure);
}

}  // namespace weft
