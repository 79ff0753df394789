#include "protocols/sendrecv/receiver.h"

#include <algorithm>
#include <utility>

#include "protocols/station.h"

namespace weft::sendrecv {
namespace {

using link::Precedes;
using link::RecordType;

// With this many reported receives unfilled, the sender stays busy until the next report arrives.
constexpr uint32_t kReportedReceivesInHand = 2;

}  // namespace

Receiver::Receiver(Workspace& workspace, std::shared_ptr<Account> account, link::Token token,
                   uint64_t tag_prefix)
    : Stream(workspace, Direction::kReceive, std::move(account), token, tag_prefix),
      smallest_at_once_(workspace.smallest_plain_receive),
      // If the provider limits posted receives, all take the slow path, which counts them.
      sizes_at_once_(workspace.most_posted_receives == UINT64_MAX
                         ? LargestMessageOn(workspace.endpoint.nic()) + 1 - smallest_at_once_
                         : 0) {}

Receiver::~Receiver() {
  workspace_.tag_prefixes.erase(tag_prefix());
  if (listed_unreported_) {
    account_->unreported.EraseIf([this](const Receiver* listed) { return listed == this; });
  }
}

// Does the bookkeeping before the provider call, so that few registers are live across the call.
[[gnu::always_inline]] inline Ticket Receiver::PostAtOnce(const Message& message) noexcept {
  const std::span<std::byte> bytes = message.bytes;
  Registration& registration = *message.registration;
  if (bytes.size() - smallest_at_once_ >= sizes_at_once_ || !HasOwnHandle(message) ||
      !CanAdmitAtOnce()) {
    return {};
  }
  const fabric::Buffer buffer{bytes, registration.descriptor};
  const uint64_t tag = TagOf(posted_);
  Transfer& transfer =
      *Admit(posted_++, &OnCompletion, bytes, registration, Transfer::Custody::kProvider);
  if (!workspace_.endpoint.ReceiveTagged(buffer, tag, transfer).posted()) [[unlikely]] {
    PutBack(transfer);
  } else if (--account_->receives_until_report == 0 || !quiet_) {
    NoteUnreported();
  }
  return Ticket::For(transfer);
}

Blame Receiver::Receive(std::byte* data, size_t size, int, Registration* registration,
                        void*& ticket) noexcept {
  return station().Post(*this, {{data, size}, 0, registration}, ticket);
}

// Queues even a receive that is bound to fail, so that earlier receives complete before its error.
absl::StatusOr<Ticket> Receiver::Enqueue(std::span<const Message> group) {
  const std::span<std::byte> bytes = group.front().bytes;
  Registration& registration = *group.front().registration;
  if (const Ticket ticket = PostAtOnce(group.front())) return ticket;
  const bool first_in_line = !HasQueued();
  auto ticket = Queue(&OnCompletion, bytes, registration);
  if (first_in_line) PostQueued();
  return ticket;
}

void Receiver::PutBack(Transfer& transfer) noexcept {
  --posted_;
  MarkQueued(transfer);
  Schedule();
}

void Receiver::NoteUnreported() noexcept {
  if (!std::exchange(listed_unreported_, true)) account_->unreported.Push(this);
  quiet_ = !Precedes(reported_, asked_);
  if (account_->receives_until_report <= 0 || !quiet_) ConsiderReport();
}

void Receiver::ConsiderReport() {
  if (account_->receives_until_report <= 0 || !DeferReport()) workspace_.ScheduleReport(account_);
}

// While the sender still has several reported receives to fill, the report is delayed so that it
// covers more. The completion of the receive at the low watermark triggers it.
bool Receiver::DeferReport() {
  const uint32_t sequence = reported_ - kReportedReceivesInHand;
  const Slot& slot = SlotOf(sequence);
  if (!reports_sizes_ || !slot || slot->sequence != sequence || !slot->with_provider() ||
      slot->asked_back()) {
    return false;
  }
  slot->custody = Transfer::Custody::kProviderWatched;
  return true;
}

void Receiver::Stop(const absl::Status& reason) {
  if (!StopAdmitting(reason)) return;
  if (!end_) Tell(RecordType::kStop, 0);
  drain_.emplace(workspace_, *this, posted_);
  CancelHopeless();
}

void Receiver::OnRecord(const link::Record& record) {
  if (record.type == RecordType::kSent) sent_ = record.value;
  if (end_) return;
  if (record.type == RecordType::kTooLong) return OnWithheld(record.value);
  if (record.type == RecordType::kEnd) {
    end_ = record.value;
    Schedule();
  } else if (record.type == RecordType::kAskSizes) {
    reports_sizes_ = true;
    // Earlier reports had no sizes, so report those receives again.
    reported_ = posted_ - kRequestsPerComm;
  } else if (record.type != RecordType::kAsk) {
    return;
  }
  // A closed sender waits for its credits, so its close record acts as an RTS too.
  asked_ = record.value;
  quiet_ = false;
  if (reported_ != posted_) NoteUnreported();
}

void Receiver::Survey(link::Wait& wait, Instant now) {
  const uint32_t unfinished = SurveyUnfinished(now);
  wait.receives += unfinished;
  wait.posted += admitted();
  wait.arrived += admitted() - unfinished;
  // Keeps the two wrapping counters close enough to compare.
  if (Precedes(sent_, posted_ - kRequestsPerComm)) sent_ = posted_ - kRequestsPerComm;
  uint32_t oldest = sent_;
  ForEachWithProvider([&oldest](const Transfer& transfer) {
    if (!transfer.asked_back() && Precedes(transfer.sequence, oldest)) oldest = transfer.sequence;
  });
  arrears_.Note(oldest != sent_ ? std::optional(oldest) : std::nullopt, now);
  if (arrears_.age() >= kLongestLag) Schedule();
}

telemetry::Awaits Receiver::AwaitedBy(const Transfer&) const { return telemetry::Awaits::kMessage; }

void Receiver::OnWithheld(uint32_t sequence) {
  ForEachWithProvider([&](Transfer& transfer) {
    if (transfer.sequence != sequence) return;
    Cancel(transfer, TooLongFor(transfer.size));
    transfer.custody = Transfer::Custody::kProviderAskedToDrop;
  });
  if (drain_) drain_->Forget(sequence);
  Schedule();
}

std::optional<Grant> Receiver::ReportPosted() {
  listed_unreported_ = false;
  quiet_ = false;
  // Cancelled receives must not be reported.
  if (stopped()) return std::nullopt;
  const uint32_t fresh = posted_ - std::exchange(reported_, posted_);
  // Keeps the two wrapping counters close enough to compare.
  if (Precedes(asked_, reported_)) asked_ = reported_;
  if (!reports_sizes_) return Grant{token(), posted_};
  ReportSizes(std::min(fresh, kRequestsPerComm));
  return std::nullopt;
}

void Receiver::ReportSizes(uint32_t count) {
  std::array<uint32_t, kRequestsPerComm> sizes;
  for (uint32_t i = 0; i < count; ++i) {
    // An empty slot's receive has had its message, so its size no longer matters.
    const Slot& slot = SlotOf(posted_ - count + i);
    sizes[i] = slot ? slot->size : 0;
  }
  Tell(RecordType::kSizes, posted_, std::as_bytes(std::span(sizes).first(count)));
}

void Receiver::OnCompletion(fabric::Operation& operation, size_t length,
                            const fabric::OperationError* error) {
  auto& transfer = static_cast<Transfer&>(operation);
  auto& receiver = static_cast<Receiver&>(transfer.comm);
  // A request that needs extra work on completion is in a state other than kPosted.
  if (error != nullptr || length > transfer.size ||
      transfer.custody != Transfer::Custody::kProvider) [[unlikely]] {
    return receiver.OnUnusualCompletion(transfer, length, error);
  }
  transfer.size = static_cast<uint32_t>(length);
  transfer.outcome = Request::Outcome::kDone;
  receiver.ReturnBuffer(transfer);
}

void Receiver::OnUnusualCompletion(Transfer& transfer, size_t length,
                                   const fabric::OperationError* error) {
  Schedule();
  const bool cancelled = error != nullptr && error->code == FI_ECANCELED && transfer.asked_back();
  if (cancelled) {
    if (drain_ && transfer.custody == Transfer::Custody::kProviderAskedToCancel) {
      drain_->Expect(transfer.sequence, transfer.size);
    }
    return Fail(transfer, WhyNothingCame());
  }
  if (transfer.outcome == Request::Outcome::kPending) ForgetFailure(transfer);
  if (error == nullptr && length <= transfer.size) {
    transfer.size = static_cast<uint32_t>(length);
    Succeed(transfer);
  } else if (error == nullptr || error->code == FI_ETRUNC) {
    Fail(transfer, TooLongFor(transfer.size));
  } else {
    workspace_.facilities.meter.OnProviderError(peer(), 0, error->status);
    Fail(transfer, workspace_.facilities.link.Lose(peer(), error->status).status);
  }
}

void Receiver::Advance(Instant now) {
  if (arrears_.age() >= kLongestLag) {
    workspace_.facilities.link.Lose(
        peer(), absl::UnavailableError("a message that it sent never came, as happens when a "
                                       "connection breaks; WEFT_PROTOCOL=rdma rides that out"));
  }
  PostQueued();
  if (reported_ != posted_ && !stopped()) NoteUnreported();
  CancelHopeless();
  GiveUpOnLostPeer(now, last_post_after_loss_);
  drained_ = drain_ && !LendsBuffers() && drain_->Advance(end_);
  // Returns the sender's credits.
  if (drained_ && end_ && !std::exchange(settled_, true)) {
    Tell(RecordType::kPosted, 0, BytesOf(Grant{token(), *end_}));
  }
}

// An empty receive is posted to the overflow buffer: providers mishandle a zero-length buffer, or
// require a descriptor for it.
fabric::PostResult Receiver::PostToProvider(Transfer& transfer) {
  fabric::Endpoint& endpoint = workspace_.endpoint;
  const fabric::Buffer overflow = workspace_.overflow->buffer();
  const uint64_t tag = TagOf(transfer.sequence);
  if (transfer.size == 0) return endpoint.ReceiveTagged(overflow, tag, transfer);
  if (transfer.size < workspace_.smallest_plain_receive) {
    return endpoint.ReceiveTagged(transfer.buffer(), overflow, tag, transfer);
  }
  return endpoint.ReceiveTagged(transfer.buffer(), tag, transfer);
}

void Receiver::PostQueued() {
  for (; HasQueued(); Dequeue()) {
    Transfer& transfer = NextQueued();
    if (NeverComes(transfer)) {
      Fail(transfer, WhyNothingCame());
      continue;
    }
    const size_t lent = workspace_.unfinished_requests - workspace_.queued_requests;
    if (lent >= workspace_.most_posted_receives) return Schedule();
    const fabric::PostResult result = PostToProvider(transfer);
    if (result.busy()) return Schedule();
    if (!result.posted()) return Stop(workspace_.endpoint.Error("fi_trecv", result));
    transfer.custody = Transfer::Custody::kProvider;
    if (peer().loss) last_post_after_loss_ = Clock::now();
    --account_->receives_until_report;
    NoteUnreported();
  }
}

bool Receiver::NeverComes(const Transfer& transfer) const {
  return end_ && !Precedes(transfer.sequence, *end_);
}

absl::Status Receiver::WhyNothingCame() const {
  if (stopped()) return stop_reason();
  if (const auto& loss = peer().loss; loss && !end_) return loss->status;
  return SenderClosed();
}

// Whatever a lost peer did send has matched by now, and a cancel leaves matched receives alone.
void Receiver::CancelHopeless() {
  if (open()) return;
  ForEachWithProvider([this](Transfer& transfer) {
    if (stopped() || peer().loss || NeverComes(transfer)) Cancel(transfer, WhyNothingCame());
  });
}

void Receiver::CancelPosted() {
  ForEachWithProvider([this](Transfer& transfer) { workspace_.endpoint.Cancel(transfer); });
  if (drain_) drain_->CancelPosted();
}

void Receiver::Cancel(Transfer& transfer, const absl::Status& reason) {
  if (transfer.asked_back()) return;
  transfer.custody = Transfer::Custody::kProviderAskedToCancel;
  NoteFailure(transfer, reason);
  workspace_.endpoint.Cancel(transfer);
}

}  // namespace weft::sendrecv
