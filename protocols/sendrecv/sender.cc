#include "protocols/sendrecv/sender.h"

#include <algorithm>
#include <utility>

namespace weft::sendrecv {
namespace {

using link::Precedes;
using link::RecordType;

// A message too large for credit is usually one of many, so one question covers those to come.
constexpr uint32_t kAskAhead = 32;

}  // namespace

Sender::Sender(Workspace& workspace, std::shared_ptr<Account> account, link::Token token,
               const Terms& terms)
    : Stream(workspace, Direction::kSend, std::move(account), token, terms.tag_prefix),
      largest_on_credit_(terms.largest_on_credit) {
  if (!std::exchange(account_->funded, true)) account_->credits = terms.credits;
}

Posting Sender::Post(std::span<std::byte> bytes, Registration& registration) {
  const bool first_in_line = !HasQueued();
  Transfer* transfer = Admit(&OnCompletion, bytes, registration);
  if (transfer == nullptr) [[unlikely]] {
    return Refusal();
  }
  if (first_in_line && TrySend(*transfer) == Attempt::kSent) [[likely]] {
    return {transfer};
  }
  // The poll may bring a report, so asking waits until after it.
  Schedule();
  return {.request = transfer, .wants_poll = true};
}

void Sender::Stop(const absl::Status& reason) {
  if (MarkStopped(reason)) Tell(RecordType::kEnd, posted_);
}

void Sender::OnRecord(const link::Record& record) {
  if (record.type == RecordType::kPosted) {
    OnPosted(record.value, record.body);
  } else if (record.type == RecordType::kStop) {
    receiver_closed_ = true;
    Stop(absl::UnavailableError("the receiver has closed the connection"));
  }
}

void Sender::OnCompletion(fabric::Operation& operation, size_t,
                          const fabric::OperationError* error) {
  auto& transfer = static_cast<Transfer&>(operation);
  auto& sender = static_cast<Sender&>(transfer.comm);
  sender.MarkBackFromProvider();
  // A message that was too long is its receiver's error; only some providers also tell the sender.
  if (error == nullptr || error->code == FI_ETRUNC || error->code == FI_EMSGSIZE) [[likely]] {
    return sender.Succeed(transfer);
  }
  // Whatever broke may have taken other messages with it, and there is no telling which.
  sender.Fail(transfer,
              sender.workspace_.facilities.link.Lose(sender.peer(), error->status).status);
}

bool Sender::Advance(Instant now) {
  if (const auto& loss = peer().loss) {
    Stop(loss->status);
    return true;
  }
  SendQueued(now);
  // Until then it holds credits.
  return !Precedes(granted_, posted_);
}

inline Sender::Attempt Sender::TrySend(Transfer& transfer) {
  const bool on_credit = !Precedes(posted_, granted_);
  if (on_credit && (account_->credits == 0 || transfer.size > largest_on_credit_)) {
    return Attempt::kNeedsReceive;
  }
  if (!on_credit && transfer.size > receive_sizes_[posted_ % kRequestsPerComm]) [[unlikely]] {
    return Withhold(transfer);
  }
  link::Peer& to = peer();
  if (transfer.size <= workspace_.inject_size) {
    // Done at once, which spares the poll that a completion would take.
    const fabric::PostResult result = workspace_.endpoint.InjectTagged(
        transfer.buffer().bytes, to.route.index(), TagOf(transfer));
    if (!result.posted()) return Refused(result);
    Succeed(transfer);
  } else {
    const fabric::PostResult result = workspace_.endpoint.SendTagged(
        transfer.buffer(), to.route.index(), TagOf(transfer), transfer);
    if (!result.posted()) return Refused(result);
    MarkLent(transfer);
  }
  ++posted_;
  if (on_credit) --account_->credits;
  has_sent_ = true;
  to.confirmation.sent_since_last_round = true;
  return Attempt::kSent;
}

// As when the provider truncates it, the message counts as sent and its receiver gets the error.
Sender::Attempt Sender::Withhold(Transfer& transfer) {
  Tell(RecordType::kTooLong, posted_++);
  Succeed(transfer);
  return Attempt::kWithheld;
}

Sender::Attempt Sender::Refused(fabric::PostResult result) {
  if (result.busy()) return Attempt::kProviderBusy;
  Stop(workspace_.endpoint.Error("fi_tsend", result));
  return Attempt::kFailed;
}

void Sender::SendQueued(Instant now) {
  link::RetryPacer& pacer = peer().pacer;
  while (HasQueued()) {
    if (!pacer.Allows(now)) return Schedule();
    switch (TrySend(NextQueued())) {
      case Attempt::kSent:
        pacer.Accepted();
        break;
      case Attempt::kWithheld:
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
  if (Precedes(posted_, asked_)) return;
  asked_ = admitted_ + (NextQueued().size > largest_on_credit_ ? kAskAhead : 0);
  Tell(RecordType::kAsk, asked_);
}

void Sender::OnPosted(uint32_t count, std::span<const std::byte> sizes) {
  // A receiver can be at most a full comm ahead, until it learns that nothing more will come.
  if (!stopped() && Precedes(posted_ + kRequestsPerComm, count)) {
    return Stop(absl::UnavailableError("the receiver reported more receives than it can have"));
  }
  if (!Precedes(granted_, count)) return;
  if (Precedes(granted_, posted_))
    account_->credits += std::min(count - granted_, posted_ - granted_);
  for (auto next = static_cast<uint32_t>(count - sizes.size() / sizeof(uint32_t));
       const auto size = Consume<uint32_t>(sizes); ++next) {
    receive_sizes_[next % kRequestsPerComm] = *size;
  }
  granted_ = count;
  // Keeps the two within the range in which they can be compared.
  if (Precedes(asked_, granted_)) asked_ = granted_;
  if (HasQueued() || stopped()) Schedule();
}

}  // namespace weft::sendrecv
