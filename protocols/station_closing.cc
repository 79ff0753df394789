// The Worker methods that wait for peers: closing, deregistering and disconnecting.

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "protocols/station.h"

namespace weft {
namespace {

// How long an abort waits for a silent peer. A live peer answers within its progress thread's
// longest sleep.
constexpr Duration kPatience = std::chrono::seconds(2);
// A disconnect is best effort, and waits only for the local provider to send it.
constexpr Duration kGoodbyePatience = std::chrono::milliseconds(200);
// Granted even when the close budget is spent. Enough for work that needs no peer, such as
// fi_cancel.
constexpr Duration kOwnHostsTime = std::chrono::milliseconds(10);

std::optional<Instant> PatienceFrom(std::optional<Instant> since) {
  return since ? std::optional(*since + kPatience) : std::nullopt;
}

}  // namespace

bool Station::Close(Comm& comm) {
  Guard guard(lock_);
  NoteUse();
  meter_.Note("comm closed", &comm.peer());
  link::Wait wait;
  comm.Survey(wait, Clock::now());
  if (wait.sends != 0 || wait.receives != 0) patience_->NoteAbort();
  comm.Stop(absl::CancelledError("the comm was closed"));
  TakeBuffersBack(comm, [&comm] { return comm.LendsBuffers(); });
  const bool confirmed = PollWhile([&comm] {
    return comm.OwesDelivery() ? PatienceFrom(link::Link::AwaitingConfirmationSince(comm.peer()))
                               : std::nullopt;
  });
  if (!confirmed && patience_->aborted()) link_->ReportUnconfirmed(comm.peer());
  const bool delivered = confirmed && !comm.peer().loss;
  flusher_.Forget(comm);
  comm.Release();
  --open_comms_;
  PollEverything();
  return delivered;
}

absl::Status Station::Deregister(Comm& comm, Registration* registration) {
  std::unique_ptr<Registration> owned;
  {
    Guard guard(lock_);
    if (!registrations_.contains(registration)) {
      return absl::InvalidArgumentError("this memory handle is not registered");
    }
    // The handle stays in the table during the wait, so that the progress thread sees it in use.
    if (registration->pins != 0) {
      NoteUse();
      patience_->NoteAbort();
      comm.Stop(absl::CancelledError("its memory was deregistered while requests were in flight"));
      TakeBuffersBack(comm, [registration] { return registration->pins != 0; });
    }
    if (auto entry = registrations_.extract(registration)) owned = std::move(entry.value());
  }
  if (owned == nullptr)
    return absl::InvalidArgumentError("this memory handle was deregistered twice");
  return Registry::Deregister(std::move(owned));
}

void Station::SeekConfirmations() {
  Guard guard(lock_);
  link_->SeekConfirmations(Clock::now());
  if (link_->wants_flush()) PollEverything();
}

void Station::SeekLastConfirmations() {
  {
    Guard guard(lock_);
    link_->PrepareToLeave(Clock::now());
  }
  SeekConfirmations();
}

void Station::AwaitConfirmations() {
  Guard guard(lock_);
  PollWhile([&link = *link_] { return PatienceFrom(link.LatestAwaitedConfirmation()); });
}

void Station::AwaitDeliveries() {
  Guard guard(lock_);
  // If a peer stays silent, the liveness monitor ends this loop by declaring it lost.
  for (Backoff backoff; failure_.ok() && link_->AwaitDeliveries();)
    Pause(PollEverything(), backoff);
}

void Station::ReportUndelivered(bool aborting) {
  Guard guard(lock_);
  link_->ReportUndelivered(aborting);
}

bool Station::HasRequestsInFlight() {
  Guard guard(lock_);
  return failure_.ok() && link_->HasRequests(Clock::now());
}

void Station::Linger(absl::FunctionRef<bool()> busy) {
  Guard guard(lock_);
  const Instant start = Clock::now();
  PollWhile([&] { return busy() ? PatienceFrom(start) : std::nullopt; });
}

bool Station::Responsive() {
  const Instant deadline = Clock::now() + kGoodbyePatience;
  for (Backoff backoff; Clock::now() < deadline; backoff.Wait()) {
    if (lock_.TryLock()) {
      lock_.Unlock();
      return true;
    }
  }
  return false;
}

void Station::TakeLeave() {
  Guard guard(lock_);
  meter_.Note("endpoint closed", nullptr);
  const absl::Status reason = absl::CancelledError("the communicator was finalized");
  SayGoodbye(reason);
  // Close now and not in the destructor, so that all of a rank's workers have begun to close before
  // any is waited for.
  if (failure_.ok()) ShutRails(reason);
}

void Station::SayGoodbye(const absl::Status& reason) {
  protocol_->StopWriting(reason);
  // Poll first, to learn which peers have already disconnected and need not be told.
  PollEverything();
  link::Link& link = *link_;
  link.SayGoodbye(!protocol_->writing());
  const Instant deadline = Clock::now() + kGoodbyePatience;
  PollWhile([&] { return link.drained() ? std::nullopt : std::optional(deadline); }, kOwnHostsTime);
}

bool Station::PollWhile(absl::FunctionRef<std::optional<Instant>()> deadline, Duration least) {
  const Instant start = Clock::now();
  const Instant last = start + std::max(patience_->left(), least);
  const absl::Cleanup account = [&] { patience_->Spend(Clock::now() - start); };
  Backoff backoff;
  for (std::optional<Instant> wanted; failure_.ok() && (wanted = deadline());) {
    // Poll before checking the time, since the reply may already be in the CQ.
    const bool completed = PollEverything();
    if (Clock::now() >= std::min(*wanted, last)) return !deadline();
    Pause(completed, backoff);
  }
  return true;
}

void Station::Pause(bool completed, Backoff& backoff) {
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
void Station::TakeBuffersBack(const Comm& comm, absl::FunctionRef<bool()> still_lent) {
  if (!still_lent()) return;
  link::Peer& peer = comm.peer();
  const link::Awaiting abort(peer.shared_from_this(), &link::Wait::aborts);
  meter_.Note("abort", &peer);
  link_->KeepWatch(peer);
  const Instant start = Clock::now();
  const auto deadline = [&]() -> std::optional<Instant> {
    if (!still_lent()) return std::nullopt;
    const Instant silent_since = peer.loss ? peer.loss->when : Clock::now() - peer.vigil.silence;
    return std::max(silent_since + kPatience, start + kGoodbyePatience);
  };
  if (PollWhile(deadline, kOwnHostsTime)) return;
  const absl::Status reason = absl::UnavailableError(
      absl::StrCat("a transfer with ", peer.name,
                   " was aborted, and did not end within the time that an abort may take"));
  // Without a disconnect, the other peers would wait for ever.
  SayGoodbye(reason);
  Fail(reason);
}

void Station::Fail(const absl::Status& reason) {
  if (!failure_.ok()) return;
  ShutRails(Annotate(absl::StrCat("this communicator's endpoint on ", device_name_, " is closed"),
                     reason));
  meter_.OnError("endpoint failed", nullptr, failure_);
  log_.Alert(failure_.message());
}

void Station::ShutRails(const absl::Status& failure) {
  failure_ = failure;
  failed_ = true;
  CloseEndpoints();
  meter_.OnShut();
  flusher_.Abandon(failure_);
  protocol_->Abandon(failure_);
}

void Station::CloseEndpoints() {
  // Without a protocol, Start has failed and nothing was posted.
  if (protocol_ != nullptr && rails_.front()->wants_receives_cancelled()) {
    link_->CancelReceives();
    protocol_->CancelReceives();
  }
  using enum fabric::Closer::Traffic;
  const bool interrupted = protocol_ != nullptr && protocol_->HasUnfinishedRequests();
  for (const auto& rail : rails_) rail->Shut(interrupted ? kInterrupted : kEnded);
  for (const auto& rail : rails_) rail->AwaitClosed();
}

}  // namespace weft
