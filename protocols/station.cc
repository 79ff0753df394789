#include "protocols/station.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "core/units.h"
#include "protocols/telemetry/reporter.h"

namespace weft {
namespace {

constexpr uint64_t kPollsPerGlance = 32;
// An idle standby is polled at this interval. After a completion it is polled on every poll, for
// kStandbyActivePeriod.
constexpr Duration kStandbySpacing = std::chrono::milliseconds(1);
constexpr Duration kStandbyAlertness = std::chrono::seconds(1);
constexpr Duration kEventSpacing = std::chrono::milliseconds(100);

std::vector<std::string> NamesOf(const fabric::Rails& rails) {
  std::vector<std::string> names;
  names.reserve(rails.size());
  for (const auto& rail : rails) names.push_back(rail->nic().name);
  return names;
}

link::Meter::Kind KindOf(const Comm& comm) {
  using enum link::Meter::Kind;
  return comm.direction() == Comm::Direction::kSend ? kSend : kReceive;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Station>> Station::Open(const Needs& needs) {
  std::vector<const fabric::Nic*> nics = needs.device.nics;
  if (needs.standby == nullptr) return OpenOn(nics, needs);
  nics.push_back(needs.standby);
  auto with_standby = OpenOn(nics, needs);
  if (with_standby.ok()) return with_standby;
  WEFT_ASSIGN_OR_RETURN(auto alone, OpenOn(needs.device.nics, needs));
  needs.log.Alert(
      absl::StrCat(needs.device.Name(), " has no standby: ", with_standby.status().message()));
  return alone;
}

absl::StatusOr<std::unique_ptr<Station>> Station::OpenOn(std::span<const fabric::Nic* const> nics,
                                                         const Needs& needs) {
  fabric::Rails rails;
  for (const fabric::Nic* nic : nics) {
    auto rail = fabric::Rail::Open(needs.library, *nic, needs.protocol.endpoints, needs.settings,
                                   needs.log, needs.traffic_class);
    WEFT_RETURN_IF_ERROR(Annotate(absl::StrCat("cannot open ", nic->name), rail.status()));
    rails.push_back(*std::move(rail));
  }
  auto station = absl::WrapUnique(new Station(needs, std::move(rails)));
  WEFT_RETURN_IF_ERROR(
      Annotate(absl::StrCat("cannot start on ", station->device_name_), station->Start(needs)));
  if (needs.reporter != nullptr) {
    needs.reporter->Add(station.get(), [own = station.get()] { return own->TryRead(); });
  }
  return station;
}

Station::Station(const Needs& needs, fabric::Rails rails)
    : device_name_(needs.device.Name()),
      largest_message_(LargestMessageOn(rails.front()->nic())),
      largest_group_(needs.protocol.dialect.max_receives),
      settings_(needs.settings),
      cuda_(needs.cuda),
      log_(needs.log),
      keeper_(needs.keeper),
      patience_(needs.patience),
      rails_(std::move(rails)),
      meter_({device_name_, NamesOf(rails_), rails_.size() != needs.device.nics.size(),
              needs.protocol.dialect.protocol},
             settings_, needs.reporter),
      own_rails_(std::span(rails_).first(needs.device.nics.size())),
      flusher_(rails_, settings_, log_) {
  const ProtocolSpec& spec = needs.protocol;
  for (const uint64_t access : {spec.send_access, spec.receive_access}) {
    const bool is_read = access == spec.receive_access && flushes_by_reading();
    const Registry::Access rights{access, is_read ? access | FI_REMOTE_READ : access};
    registries_.push_back(
        std::make_unique<Registry>(rails_, own_rails_.size(), rights, settings_, log_));
    if (spec.receive_access == spec.send_access) break;
  }
}

absl::Status Station::Start(const Needs& needs) {
  Guard guard(lock_);
  fabric::Rail& rail = *rails_.front();
  link::Options options{
      .device_name = device_name_,
      .limits = {needs.protocol.packet_size, MostPacketsInFlight(needs.settings.cq_size)},
      .has_standby = own_rails_.size() != rails_.size(),
      // An auxiliary endpoint could not use the control endpoint's MR descriptors.
      .may_renew = rail.can_fence() && rail.nic().profile.over_ip &&
                   !rail.control().registrar().local_access_needs_registration(),
      .peer_timeout = needs.settings.peer_timeout,
      .stall_warning = needs.settings.stall_warning};
  WEFT_ASSIGN_OR_RETURN(link_, link::Link::Create(rails_, std::move(options), meter_, log_));
  if (flushes_by_reading()) WEFT_RETURN_IF_ERROR(flusher_.Prepare(*cuda_));
  const Facilities& facilities = facilities_.emplace(Facilities{
      *this, device_name_, rails_, *link_, meter_, flusher_, polls_, put_off_, settings_, log_});
  WEFT_ASSIGN_OR_RETURN(protocol_, needs.protocol.create(facilities));
  handshake_ = std::make_unique<Handshake>(facilities, needs.protocol.dialect, *protocol_);
  link_->Start(*handshake_);
  link_->Flush();
  return absl::OkStatus();
}

// Closes the endpoints first, so that the provider releases every buffer before any is freed.
Station::~Station() {
  if (meter_.reporter() != nullptr) meter_.reporter()->Remove(this);
  if (failure_.ok()) CloseEndpoints();
}

absl::StatusOr<Listener*> Station::Listen(std::span<std::byte, link::kHandleSize> handle) {
  Guard guard(lock_);
  WEFT_RETURN_IF_ERROR(failure_);
  NoteUse();
  patience_->Restore();
  return &handshake_->Listen(handle);
}

absl::StatusOr<Comm*> Station::Connect(const link::Handle& handle) {
  Guard guard(lock_);
  NoteUse();
  patience_->Restore();
  absl::StatusOr<Comm*> comm = handshake_->Connect(handle);
  if (comm.ok() && *comm == nullptr) Poll();
  return HandOut(std::move(comm));
}

absl::StatusOr<Comm*> Station::Accept(Listener& listener) {
  Guard guard(lock_);
  NoteUse();
  if (listener.unanswered()) Poll();
  return HandOut(handshake_->Accept(listener));
}

absl::StatusOr<Comm*> Station::HandOut(absl::StatusOr<Comm*> comm) {
  WEFT_RETURN_IF_ERROR(failure_);
  if (!comm.ok()) {
    meter_.OnError("connection failed", nullptr, comm.status());
    meter_.BeforeReturningError();
  } else if (*comm != nullptr) {
    ++open_comms_;
    meter_.Note(KindOf(**comm) == link::Meter::Kind::kSend ? "connected" : "accepted",
                &(*comm)->peer());
  }
  return comm;
}

void Station::Close(Listener& listener) {
  Guard guard(lock_);
  NoteUse();
  handshake_->Close(listener);
}

[[gnu::always_inline]] inline bool Station::PollRail(fabric::Rail& rail) {
  const ssize_t completions = rail.Poll();
  if (completions < 0) [[unlikely]] {
    next_glance_ = 0;
  }
  return completions > 0;
}

[[gnu::always_inline]] inline bool Station::Poll() {
  if (!failure_.ok()) [[unlikely]] {
    return false;
  }
  bool completed = false;
  for (const auto& rail : own_rails_) completed |= PollRail(*rail);
  if (++polls_ >= next_glance_) [[unlikely]] {
    completed |= Glance();
    if (!failure_.ok()) return false;
  }
  if (put_off_ != 0) protocol_->Service(Clock::now());
  if (link_->wants_flush()) link_->Flush();
  if (!completed) link_->UseIdleTime();
  return completed;
}

void Station::PollOnce() { Poll(); }

[[gnu::noinline]] bool Station::Glance() {
  const Instant now = Clock::now();
  bool completed = false;
  if (own_rails_.size() != rails_.size() && (now >= standby_due_ || now < standby_busy_until_)) {
    standby_due_ = now + kStandbySpacing;
    completed = PollRail(*rails_.back());
    if (completed) standby_busy_until_ = now + kStandbyAlertness;
  }
  if (now >= events_due_) {
    events_due_ = now + kEventSpacing;
    for (const auto& rail : rails_) rail->LogEvents();
  }
  for (size_t rail = 0; rail < rails_.size(); ++rail) {
    if (!rails_[rail]->queue_failure().ok()) OnQueueFailure(rail);
  }
  if (!doom_.ok()) {
    Fail(doom_);
    return false;
  }
  next_glance_ = polls_ + (now < standby_busy_until_ ? 1 : kPollsPerGlance);
  link_->Tick(now);
  meter_.Tick(now);
  if (meter_.wants_sample()) may_post_at_once_ = false;
  if (flusher_.busy()) flusher_.Service(now);
  return completed;
}

bool Station::PollEverything() {
  next_glance_ = 0;
  standby_due_ = {};
  return Poll();
}

// A failed CQ may have lost any completion, so failing over could leave a receive waiting for ever.
// The worker fails instead, unless the rail is a standby that no peer uses.
void Station::OnQueueFailure(size_t rail) {
  const absl::Status failure = Annotate(rails_[rail]->nic().name, rails_[rail]->queue_failure());
  if (rail < own_rails_.size() || link_->Uses(rail)) return FailSoon(failure);
  log_.AlertOnce(absl::StrCat("the standby has failed: ", failure.message()));
}

void Station::NoteUse() {
  if (std::exchange(used_since_round_, true)) return;
  may_post_at_once_ = !meter_.wants_sample();
  keeper_.Nudge();
  link_->RebindGpuMemory();
}

Blame Station::PostSlowly(Comm& comm, std::byte* data, size_t size, int tag,
                          Registration* registration, void*& ticket) noexcept {
  Message message{{data, size}, tag, registration};
  return comm.station().PostGroup(comm, {&message, 1}, ticket);
}

Blame Station::PostGroup(Comm& comm, std::span<Message> group, void*& ticket) noexcept try {
  ticket = nullptr;
  Guard guard(lock_);
  if (group.size() > largest_group_) [[unlikely]] {
    return comm.Report(absl::InvalidArgumentError(absl::StrCat(
        "a group of ", group.size(), " buffers is more than maxRecvs, which is ", largest_group_)));
  }
  Registry& registry = RegistryFor(comm.direction());
  for (Message& message : group) {
    if (message.registration == nullptr) message.registration = &registry.unregistered();
    if (!Fits(message, registry)) [[unlikely]] {
      return comm.Report(Misfit(message, registry));
    }
  }
  if (comm.has_reported_loss()) return Blame::kPeer;
  NoteUse();
  patience_->Restore();
  link_->KeepWatch(comm.peer());
  const Instant start = meter_.TakeSample() ? Clock::now() : Instant();
  may_post_at_once_ = !meter_.wants_sample();
  const absl::StatusOr<Ticket> taken = comm.Submit(group);
  if (!taken.ok()) [[unlikely]] {
    return comm.Report(taken.status());
  }
  ticket = (start == Instant() ? *taken : StartTiming(comm, *taken, start)).raw();
  // Poll here, as a caller whose post was refused may have no request to test.
  if (!*taken || comm.HasQueued()) Poll();
  return Blame::kNone;
} catch (const std::exception& error) {
  return Survive(error);
}

Ticket Station::StartTiming(Comm& comm, Ticket ticket, Instant start) {
  if (ticket.done()) meter_.OnTimed(comm.peer(), KindOf(comm), start, ticket.done_size());
  if (!ticket || ticket.done()) return ticket;
  ticket.request().since = start;
  return Ticket::Timed(ticket.request());
}

Blame Station::TestRare(Ticket ticket, Verdict verdict) noexcept {
  if (ticket.is_flush()) return ticket.flush().comm->station().TestFlush(ticket.flush(), verdict);
  return ticket.timed_request().comm.station().TestTimed(ticket.timed_request(), verdict);
}

Blame Station::TestTimed(Request& request, Verdict verdict) noexcept {
  // Copied now, as the test may free the request. Neither changes while the request lives.
  Comm& comm = request.comm;
  const Instant start = request.since;
  std::array<int, kLargestGroup> sizes;
  sizes.fill(-1);
  const Blame blame = comm.Test({verdict.done, sizes.data()}, request);
  if (blame != Blame::kNone || verdict.done == 0) return blame;
  size_t bytes = 0;
  for (size_t i = 0; i < sizes.size() && sizes[i] >= 0; ++i) {
    bytes += static_cast<size_t>(sizes[i]);
    if (verdict.size != nullptr) verdict.size[i] = sizes[i];
  }
  const Guard guard(lock_);
  meter_.OnTimed(comm.peer(), KindOf(comm), start, bytes);
  return blame;
}

bool Station::Fits(const Message& message, const Registry& registry) const {
  const Registration& registration = *message.registration;
  return message.bytes.size() <= largest_message_ && registration.registry == &registry &&
         (registration.Covers(message.bytes) || message.bytes.empty());
}

absl::Status Station::Misfit(const Message& message, Registry& registry) const {
  const size_t size = message.bytes.size();
  std::string problem = "lies outside the memory that its handle registered";
  if (size > largest_message_) {
    problem = absl::StrCat("is larger than the limit of ", FormatSize(largest_message_));
  } else if (message.registration->registry != &registry) {
    problem = "has the memory handle of another comm";
  } else if (message.bytes.data() == nullptr) {
    problem = "is at a null address";
  } else if (message.registration == &registry.unregistered()) {
    problem = "has no memory handle, which it needs here";
  }
  return absl::InvalidArgumentError(absl::StrCat("a buffer of ", size, " bytes ", problem));
}

Blame Station::TestFlush(Flush& flush, Verdict verdict) noexcept try {
  Guard guard(lock_);
  if (flush.unfinished_reads != 0) Poll();
  if (flush.overdue) flusher_.FallBackOnCuda(flush);
  if (flush.unfinished_reads != 0) return verdict.Pending();
  // A failed flush is kept until its comm closes, so that testing it again is safe.
  if (!flush.failure.ok()) return verdict.Failed(flush.comm->Report(flush.failure));
  flusher_.Release(flush);
  return verdict.Done(0);
} catch (const std::exception& error) {
  return verdict.Failed(Survive(error));
}

Blame Station::LockAndTest(Verdict verdict, Request& request) noexcept {
  lock_.Lock();
  return PollAndTest(verdict, request);
}

Blame Station::PollAndTest(Verdict verdict, Request& request) noexcept {
  // NCCL spins on this call, so it is where other threads get their chance at the lock.
  if (lock_.awaited()) [[unlikely]] {
    lock_.Unlock();
    lock_.Lock();
  }
  Guard guard(lock_, std::adopt_lock);
  try {
    const auto settled = [&request] {
      if (request.outcome == Request::Outcome::kAwaitsRecord) request.comm.Settle(request);
      return request.finished();
    };
    if (!settled()) {
      Poll();
      if (!settled()) {
        link_->KeepWatch(request.comm.peer());
        return verdict.Pending();
      }
    }
    // After a request fails for a lost peer, the caller can only abort.
    if (const link::Peer& peer = request.comm.peer();
        request.outcome == Request::Outcome::kFailed && peer.loss && !peer.said_goodbye) {
      patience_->NoteAbort();
    }
    return request.comm.Retire(request, verdict);
  } catch (const std::exception& error) {
    return verdict.Failed(Survive(error));
  }
}

}  // namespace weft
