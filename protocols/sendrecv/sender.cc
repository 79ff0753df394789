#include "protocols/sendrecv/sender.h"

#include <algorithm>
#include <utility>

#include "protocols/station.h"

namespace weft::sendrecv {
namespace {

using link::Precedes;
using link::RecordType;

// A message too large for a credit is usually one of many, so one RTS covers this many more.
constexpr uint32_t kAskAhead = 256;
constexpr Duration kPatienceWithSends = std::chrono::seconds(10);

}  // namespace

Sender::Sender(Workspace& workspace, std::shared_ptr<Account> account, link::Token token,
               const Terms& terms)
    : Stream(workspace, Direction::kSend, std::move(account), token, terms.tag_prefix),
      largest_on_credit_(terms.largest_on_credit),
      largest_injected_(std::min<size_t>(workspace.endpoint.InjectSize(), largest_on_credit_)),
      route_(peer().paired.front()->data_route().index()) {
  account_->credits.Fund(terms.credits);
}

// An injected message completes at once, which saves the poll for a completion.
[[gnu::always_inline]] inline Ticket Sender::PostAtOnce(const Message& message) noexcept {
  const std::span<std::byte> bytes = message.bytes;
  if (!clear() || !HasOwnHandle(message) || !MayInject(bytes.size(), *message.registration) ||
      !TakeClearance()) {
    return {};
  }
  if (!Inject(bytes).posted()) [[unlikely]] {
    ReturnClearance();
    return {};
  }
  ++posted_;
  Count(bytes.size());
  NoteSent();
  return Ticket::Done(bytes.size());
}

Blame Sender::Send(std::byte* data, size_t size, int, Registration* registration,
                   void*& ticket) noexcept {
  return station().Post(*this, {{data, size}, 0, registration}, ticket);
}

absl::StatusOr<Ticket> Sender::Enqueue(std::span<const Message> group) {
  const std::span<std::byte> bytes = group.front().bytes;
  Registration& registration = *group.front().registration;
  if (const Ticket ticket = PostAtOnce(group.front())) return ticket;
  if (!CanAdmitAtOnce()) return Queue(&OnCompletion, bytes, registration);
  Transfer& transfer =
      *Admit(posted_, &OnCompletion, bytes, registration, Transfer::Custody::kQueued);
  MarkQueued(transfer);
  // The next poll may bring a report, so an RTS is sent only after that poll.
  if (TrySend(transfer) != Attempt::kSent) Schedule();
  return Ticket::For(transfer);
}

void Sender::Stop(const absl::Status& reason) {
  if (StopAdmitting(reason)) Tell(RecordType::kEnd, posted_);
}

void Sender::OnRecord(const link::Record& record) {
  if (record.type == RecordType::kSizes) {
    OnSizes(record.value, record.body);
  } else if (record.type == RecordType::kStop) {
    receiver_closed_ = true;
    Stop(ReceiverClosed());
  }
}

void Sender::Survey(link::Wait& wait, Instant now) {
  wait.sends += SurveyUnfinished(now);
  wait.posted += posted_;
  if (std::exchange(posted_at_last_survey_, posted_) == posted_) TellSent();
  wait.unsettled |= told_sent_ != posted_ && !LendsBuffers();
  std::optional<uint32_t> oldest;
  ForEachWithProvider([&](const Transfer& transfer) {
    if (Precedes(transfer.sequence, oldest.value_or(granted_))) oldest = transfer.sequence;
  });
  arrears_.Note(oldest, now);
  if (SendIsStuck()) Schedule();
}

telemetry::Awaits Sender::AwaitedBy(const Transfer& transfer) const {
  using enum telemetry::Awaits;
  return Precedes(transfer.sequence, granted_) || transfer.with_provider() ? kDelivery : kReceive;
}

// Waits longer than the peer timeout, so that a silent peer is reported as silent.
bool Sender::SendIsStuck() const {
  const Duration timeout = workspace_.facilities.settings.peer_timeout;
  return timeout != Duration::zero() && arrears_.age() > timeout + kPatienceWithSends;
}

// A broken connection drops messages without an error. The count lets the receiver detect that.
void Sender::TellSent() {
  if (told_sent_ == posted_ || LendsBuffers()) return;
  told_sent_ = posted_;
  if (!receiver_closed_) Tell(RecordType::kSent, posted_);
}

void Sender::OnCompletion(fabric::Operation& operation, size_t,
                          const fabric::OperationError* error) {
  auto& transfer = static_cast<Transfer&>(operation);
  auto& sender = static_cast<Sender&>(transfer.comm);
  if (sender.stopped()) sender.Schedule();
  // Truncation is the receiver's error; only some providers also report it to the sender.
  if (error == nullptr || error->code == FI_ETRUNC || error->code == FI_EMSGSIZE) [[likely]] {
    return sender.Succeed(transfer);
  }
  sender.workspace_.facilities.meter.OnProviderError(sender.peer(), 0, error->status);
  // The fault may have dropped other messages too, and which is unknown, so the peer fails.
  sender.Fail(transfer,
              sender.workspace_.facilities.link.Lose(sender.peer(), error->status).status);
}

void Sender::Advance(Instant now) {
  if (SendIsStuck()) {
    workspace_.facilities.link.Lose(
        peer(), absl::UnavailableError("it answers, but a send to a posted receive never ends"));
  }
  if (const auto& loss = peer().loss) {
    Stop(loss->status);
    return GiveUpOnLostPeer(now);
  }
  SendQueued(now);
  if (stopped()) TellSent();
}

[[gnu::always_inline]] inline fabric::PostResult Sender::Inject(std::span<const std::byte> bytes) {
  return workspace_.endpoint.InjectTagged(bytes, route_, TagOf(posted_));
}

Sender::Attempt Sender::TrySend(Transfer& transfer) {
  if (transfer.size <= largest_on_credit_) {
    if (!TakeClearance()) return Attempt::kNeedsReceive;
  } else if (on_credit() || !knows_sizes_) {
    return Attempt::kNeedsReceive;
  } else if (transfer.size > receive_sizes_[posted_ % kRequestsPerComm]) {
    // The message counts as sent and the receiver gets the error, as when a provider truncates.
    Tell(RecordType::kTooLong, posted_);
    Succeed(transfer);
    NoteSent();
    Dequeue();
    return Attempt::kSent;
  }
  const bool inject = transfer.size == 0 || MayInject(transfer.size, transfer.registration);
  const fabric::PostResult result =
      inject ? Inject(transfer.buffer().bytes)
             : workspace_.endpoint.SendTagged(transfer.buffer(), route_, TagOf(posted_), transfer);
  if (!result.posted()) {
    ReturnClearance();
    if (result.busy()) return Attempt::kProviderBusy;
    Stop(workspace_.endpoint.Error("fi_tsend", result));
    return Attempt::kFailed;
  }
  if (inject) {
    Succeed(transfer);
  } else {
    transfer.custody = Transfer::Custody::kProvider;
  }
  NoteSent();
  Dequeue();
  return Attempt::kSent;
}

void Sender::SendQueued(Instant now) {
  link::RetryPacer& pacer = account_->pacer;
  while (HasQueued()) {
    if (!pacer.Allows(now)) return Schedule();
    switch (TrySend(NextQueued())) {
      case Attempt::kSent:
        pacer.Accepted();
        break;
      case Attempt::kNeedsReceive:
        return Ask();
      case Attempt::kProviderBusy:
        pacer.Refused(now);
        return Schedule();
      case Attempt::kFailed:
        return;
    }
  }
}

void Sender::Ask() {
  const bool large = NextQueued().size > largest_on_credit_;
  const bool for_sizes = large && !std::exchange(asked_for_sizes_, true);
  if (!for_sizes && Precedes(posted_, asked_)) return;
  asked_ = admitted() + (large ? kAskAhead : 0);
  Tell(for_sizes ? RecordType::kAskSizes : RecordType::kAsk, asked_);
}

void Sender::OnSizes(uint32_t receives_posted, std::span<const std::byte> sizes) {
  auto next = static_cast<uint32_t>(receives_posted - sizes.size() / sizeof(uint32_t));
  while (const auto size = Consume<uint32_t>(sizes))
    receive_sizes_[next++ % kRequestsPerComm] = *size;
  knows_sizes_ = true;
  OnGrant(receives_posted);
}

void Sender::OnGrant(uint32_t count) {
  // A receiver can post at most kRequestsPerComm ahead, until it learns that the sender has closed.
  if (Precedes(posted_ + kRequestsPerComm, count) && !stopped()) return StopForNonsense();
  if (Precedes(granted_, count)) {
    if (Precedes(granted_, posted_)) {
      account_->credits.Refund(std::min(count - granted_, posted_ - granted_));
    }
    granted_ = count;
    // Keeps the two wrapping counters close enough to compare.
    if (Precedes(asked_, granted_)) asked_ = granted_;
  }
  if (!clear()) Schedule();
}

}  // namespace weft::sendrecv
