#include "protocols/station.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "core/units.h"

namespace weft {
namespace {

// How long closing waits for a peer. A live one answers within its keeper's longest sleep.
constexpr Duration kPatience = std::chrono::seconds(2);
// A goodbye is a courtesy, and waits only for this host to send it.
constexpr Duration kGoodbyePatience = std::chrono::milliseconds(200);
// tcp takes several polls to accept a socket and read from it, with no completion to show for them.
constexpr int kPollsPerRound = 4;

std::optional<Instant> PatienceFrom(std::optional<Instant> since) {
  return since ? std::optional(*since + kPatience) : std::nullopt;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Station>> Station::Open(const Needs& needs) {
  WEFT_ASSIGN_OR_RETURN(auto endpoint, fabric::Endpoint::Open(needs.library, needs.device,
                                                              needs.settings, needs.log));
  WEFT_ASSIGN_OR_RETURN(auto link, link::Link::Create(*endpoint, needs.log));
  auto station = absl::WrapUnique(new Station(needs, std::move(endpoint), std::move(link)));
  WEFT_ASSIGN_OR_RETURN(station->protocol_, needs.make_protocol(station->facilities_));
  {
    Guard guard(station->lock_);
    station->handshake_ = std::make_unique<Handshake>(station->facilities_, *station->protocol_);
    station->link_->Start(*station->handshake_);
    station->FollowUpPoll();
  }
  return station;
}

Station::Station(const Needs& needs, std::unique_ptr<fabric::Endpoint> endpoint,
                 std::unique_ptr<link::Link> link)
    : process_(getpid()),
      largest_message_(LargestMessageOn(needs.device)),
      keeper_(needs.keeper),
      endpoint_(std::move(endpoint)),
      must_register_(endpoint_->registrar().local_access_needs_registration()),
      regions_(endpoint_->registrar(), FI_SEND | FI_RECV, !needs.settings.mr_cache_disable),
      unregistered_({}, std::nullopt),
      link_(std::move(link)),
      facilities_{*this, *endpoint_, *link_, needs.settings, needs.log} {
  if (must_register_) return;
  // Every address but null.
  unregistered_.start = 1;
  unregistered_.end = UINTPTR_MAX;
}

// The provider lets go of every buffer before any is freed.
Station::~Station() { endpoint_->Shut(); }

bool Station::inherited() const { return getpid() != process_; }

absl::StatusOr<Listener*> Station::Listen(std::span<std::byte, link::kHandleSize> handle) {
  Guard guard(lock_);
  WEFT_RETURN_IF_ERROR(failure_);
  NoteUse();
  return &handshake_->Listen(handle);
}

absl::StatusOr<Comm*> Station::Connect(const link::Handle& handle) {
  Guard guard(lock_);
  NoteUse();
  absl::StatusOr<Comm*> comm = handshake_->Connect(handle, Clock::now());
  if (comm.ok() && *comm == nullptr) Poll();
  return HandOut(std::move(comm));
}

absl::StatusOr<Comm*> Station::Accept(Listener& listener) {
  Guard guard(lock_);
  NoteUse();
  if (std::holds_alternative<Listener::Waiting>(listener.state)) Poll();
  return HandOut(Handshake::Accept(listener));
}

absl::StatusOr<Comm*> Station::HandOut(absl::StatusOr<Comm*> comm) {
  WEFT_RETURN_IF_ERROR(failure_);
  if (comm.ok() && *comm != nullptr) ++open_comms_;
  return comm;
}

void Station::Close(Listener& listener) {
  Guard guard(lock_);
  NoteUse();
  handshake_->Close(listener);
}

void Station::Close(Comm& comm) {
  Guard guard(lock_);
  NoteUse();
  comm.Stop(absl::CancelledError("the comm was closed"));
  TakeBuffersBack(comm, [&comm] { return comm.LendsBuffers(); });
  const bool confirmed = PollWhile([&comm] {
    return comm.OwesDelivery() ? PatienceFrom(link::Link::AwaitingConfirmationSince(comm.peer()))
                               : std::nullopt;
  });
  if (!confirmed) {
    facilities_.log.WarnOnce(absl::StrCat("closing, though ", comm.peer().name,
                                          " has not confirmed the last sends within ",
                                          FormatDuration(kPatience)));
  }
  comm.Release();
  --open_comms_;
  Poll();
}

absl::StatusOr<Registration*> Station::Register(std::span<std::byte> bytes) {
  std::optional<fabric::RegionCache::Claim> claim;
  if (must_register_ && !bytes.empty()) {
    WEFT_ASSIGN_OR_RETURN(auto acquired, regions_.Acquire(bytes));
    claim.emplace(std::move(acquired));
  }
  auto registration = std::make_unique<Registration>(bytes, std::move(claim));
  Guard guard(lock_);
  return registrations_.insert(std::move(registration)).first->get();
}

absl::Status Station::Deregister(Comm& comm, Registration* registration) {
  std::unique_ptr<Registration> owned;
  {
    Guard guard(lock_);
    auto entry = registrations_.extract(registration);
    if (entry.empty()) return absl::InvalidArgumentError("this memory handle is not registered");
    owned = std::move(entry.value());
    if (owned->pins != 0) {
      NoteUse();
      comm.Stop(absl::CancelledError("its memory was deregistered while requests were in flight"));
      TakeBuffersBack(comm, [&owned] { return owned->pins != 0; });
    }
  }
  auto& claim = owned->claim;
  return claim ? claim->Release() : absl::OkStatus();
}

void Station::SeekConfirmations() {
  Guard guard(lock_);
  link_->SeekConfirmations(Clock::now());
  if (link_->wants_flush()) Poll();
}

void Station::AwaitConfirmations() {
  Guard guard(lock_);
  PollWhile([&link = *link_] { return PatienceFrom(link.LatestAwaitedConfirmation()); });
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
  SayGoodbye();
}

void Station::SayGoodbye() {
  // Learns who has left already, and need not be told.
  Poll();
  link::Link& link = *link_;
  link.SayGoodbye();
  const Instant deadline = Clock::now() + kGoodbyePatience;
  PollWhile([&] { return link.drained() ? std::nullopt : std::optional(deadline); });
}

Station::Condition Station::Tend() {
  using enum Keeper::Finding;
  if (!lock_.TryLock()) return {.finding = kCallerPresent, .unused = false};
  Guard guard(lock_, std::adopt_lock);
  const bool used = std::exchange(used_since_round_, false);
  Keeper::Finding finding = kCallerPresent;
  if (polled_since_round_) {
    // The caller may just have left.
    Poll();
  } else {
    bool work = used || protocol_->HasUnfinishedRequests();
    for (int i = 0; i < kPollsPerRound; ++i) work |= Poll();
    finding = work ? kWork : kQuiet;
  }
  polled_since_round_ = false;
  return {finding, open_comms_ == 0 && handshake_->idle()};
}

bool Station::failed() {
  Guard guard(lock_);
  return !failure_.ok();
}

[[gnu::always_inline]] inline bool Station::Poll() {
  if (!failure_.ok()) [[unlikely]] {
    return false;
  }
  polled_since_round_ = true;
  const ssize_t completions = endpoint_->Poll();
  if (completions < 0 || protocol_->wants_service() || link_->wants_flush()) FollowUpPoll();
  return completions > 0;
}

void Station::FollowUpPoll() {
  if (!endpoint_->queue_failure().ok()) return Fail(endpoint_->queue_failure());
  const Instant now = Clock::now();
  if (protocol_->wants_service()) protocol_->Service(now);
  link_->Flush(now);
}

void Station::NoteUse() {
  if (!std::exchange(used_since_round_, true)) keeper_.Nudge();
}

Blame Station::PostSlowly(Comm& comm, std::span<std::byte> bytes, Registration* registration,
                          void*& ticket) noexcept try {
  ticket = nullptr;
  Guard guard(lock_);
  Registration& memory = registration != nullptr ? *registration : unregistered_;
  if (const absl::Status fit = CheckBuffer(bytes, memory); !fit.ok()) return comm.Report(fit);
  NoteUse();
  const absl::StatusOr<Ticket> taken = comm.Enqueue(bytes, memory);
  if (!taken.ok()) return comm.Report(taken.status());
  ticket = taken->raw();
  // After a refusal the caller may have nothing to test.
  if (!*taken || comm.HasQueued()) Poll();
  return Blame::kNone;
} catch (const std::exception& error) {
  return Survive(error);
}

absl::Status Station::CheckBuffer(std::span<std::byte> bytes,
                                  const Registration& registration) const {
  if (bytes.size() <= largest_message_ && (registration.Covers(bytes) || bytes.empty())) {
    return absl::OkStatus();
  }
  std::string problem = "lies outside the memory that its handle registered";
  if (bytes.size() > largest_message_) {
    problem = absl::StrCat("is larger than the limit of ", FormatSize(largest_message_));
  } else if (bytes.data() == nullptr) {
    problem = "is at a null address";
  } else if (&registration == &unregistered_) {
    problem = "has no memory handle, which this provider needs";
  }
  return absl::InvalidArgumentError(absl::StrCat("a buffer of ", bytes.size(), " bytes ", problem));
}

Blame Station::LockAndTest(Verdict verdict, Request& request) noexcept {
  lock_.Lock();
  return PollAndTest(verdict, request);
}

Blame Station::PollAndTest(Verdict verdict, Request& request) noexcept {
  // This is the call that spins, so it is the one to let waiters in.
  if (lock_.awaited()) [[unlikely]] {
    lock_.Unlock();
    lock_.Lock();
  }
  Guard guard(lock_, std::adopt_lock);
  try {
    if (request.outcome == Request::Outcome::kPending) Poll();
    if (request.outcome == Request::Outcome::kPending) return verdict.Pending();
    return request.comm.Retire(request, verdict);
  } catch (const std::exception& error) {
    return verdict.Failed(Survive(error));
  }
}

bool Station::PollWhile(absl::FunctionRef<std::optional<Instant>()> deadline) {
  Backoff backoff;
  for (std::optional<Instant> until; failure_.ok() && (until = deadline());) {
    // Polls before it looks at the time, since the answer may have been waiting for us.
    if (Poll()) {
      backoff = {};
    } else if (Clock::now() < *until) {
      lock_.Unlock();
      backoff.Wait();
      lock_.Lock();
      continue;
    }
    if (Clock::now() >= *until) return !deadline();
  }
  return true;
}

// A posted send, or a receive that has matched, cannot be cancelled. It ends if the peer is alive;
// otherwise only closing the endpoint makes the provider let go.
void Station::TakeBuffersBack(const Comm& comm, absl::FunctionRef<bool()> still_lent) {
  const Instant deadline = Clock::now() + kPatience;
  if (PollWhile([&] { return still_lent() ? std::optional(deadline) : std::nullopt; })) return;
  // The other peers would otherwise wait for ever.
  SayGoodbye();
  Fail(absl::UnavailableError(absl::StrCat("a transfer with ", comm.peer().name,
                                           " was aborted, and did not end within ",
                                           FormatDuration(kPatience))));
}

void Station::Fail(const absl::Status& reason) {
  if (!failure_.ok()) return;
  failure_ = Annotate(
      absl::StrCat("this communicator's endpoint on ", endpoint_->device().name, " is closed"),
      reason);
  facilities_.log.Alert(failure_.message());
  endpoint_->Shut();
  protocol_->Abandon(failure_);
}

}  // namespace weft
