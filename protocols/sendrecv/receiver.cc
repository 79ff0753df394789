#include "protocols/sendrecv/receiver.h"

#include <algorithm>
#include <utility>

namespace weft::sendrecv {
namespace {

using link::Precedes;
using link::RecordType;

absl::Status TooLongFor(const Transfer& receive) {
  return absl::FailedPreconditionError(
      absl::StrCat("the message is longer than its receive of ", receive.size,
                   " bytes; do all ranks make the same call with the same count and type?"));
}

}  // namespace

Receiver::Receiver(Workspace& workspace, std::shared_ptr<Account> account, link::Token token,
                   uint64_t tag_prefix)
    : Stream(workspace, Direction::kReceive, std::move(account), token, tag_prefix) {}

Receiver::~Receiver() {
  if (listed_unreported_) std::erase(account_->unreported, this);
}

Posting Receiver::Post(std::span<std::byte> bytes, Registration& registration) {
  const bool first_in_line = !HasQueued();
  Transfer* transfer = Admit(&OnCompletion, bytes, registration);
  if (transfer == nullptr) [[unlikely]] {
    return Refusal();
  }
  // Even a receive that must fail is admitted, so that earlier ones are tested before its error.
  if (first_in_line && !end_ && !peer().loss && TryPost(*transfer)) [[likely]] {
    return {transfer};
  }
  Schedule();
  return {.request = transfer, .wants_poll = true};
}

void Receiver::Stop(const absl::Status& reason) {
  if (!MarkStopped(reason)) return;
  if (!end_) Tell(RecordType::kStop, 0);
  CancelHopeless();
}

void Receiver::OnRecord(const link::Record& record) {
  if (end_) return;
  if (record.type == RecordType::kTooLong) return OnWithheld(record.value);
  if (record.type == RecordType::kEnd) {
    end_ = record.value;
    Schedule();
  } else if (record.type != RecordType::kAsk) {
    return;
  }
  // A sender that has ended waits for its credits, so that is a question too.
  asked_ = record.value;
  if (listed_unreported_ && Precedes(reported_, asked_)) workspace_.ScheduleReport(account_);
}

void Receiver::OnWithheld(uint32_t sequence) {
  ++consumed_;
  ForEachWithProvider([&](Transfer& transfer) {
    if (transfer.sequence == sequence) Cancel(transfer, TooLongFor(transfer));
  });
}

void Receiver::ReportPosted() {
  listed_unreported_ = false;
  // Cancelled receives must not be offered.
  if (stopped()) return;
  // The sender needs the sizes only of the receives that are still waiting.
  ReceiveSizes sizes;
  const uint32_t count = std::min({posted_ - reported_, posted_ - consumed_, kRequestsPerComm});
  for (uint32_t i = 0; i < count; ++i) {
    sizes[i] = receive_sizes_[(posted_ - count + i) % kRequestsPerComm];
  }
  Tell(RecordType::kPosted, posted_, std::as_bytes(std::span(sizes).first(count)));
  reported_ = posted_;
  // Keeps the two within the range in which they can be compared.
  if (Precedes(asked_, reported_)) asked_ = reported_;
}

void Receiver::OnCompletion(fabric::Operation& operation, size_t length,
                            const fabric::OperationError* error) {
  auto& transfer = static_cast<Transfer&>(operation);
  auto& receiver = static_cast<Receiver&>(transfer.comm);
  receiver.MarkBackFromProvider();
  if (error != nullptr || length > transfer.size) [[unlikely]] {
    return receiver.OnFailure(transfer, error);
  }
  ++receiver.consumed_;
  transfer.size = static_cast<uint32_t>(length);
  receiver.Succeed(transfer);
}

void Receiver::OnFailure(Transfer& transfer, const fabric::OperationError* error) {
  if (error == nullptr || error->code == FI_ETRUNC) {
    ++consumed_;
    Fail(transfer, TooLongFor(transfer));
  } else if (error->code == FI_ECANCELED &&
             transfer.custody == Transfer::Custody::kProviderAskedToCancel) {
    Fail(transfer, absl::Status(transfer.failure));
  } else {
    Fail(transfer, workspace_.facilities.link.Lose(peer(), error->status).status);
  }
}

bool Receiver::Advance(Instant) {
  PostQueued();
  CancelHopeless();
  return stopped() && !LendsBuffers() && Drain();
}

inline bool Receiver::TryPost(Transfer& transfer) {
  const fabric::PostResult result =
      transfer.size >= workspace_.smallest_plain_receive
          ? workspace_.endpoint.ReceiveTagged(transfer.buffer(), TagOf(transfer), 0, transfer)
          : PostWithOverflow(transfer);
  if (!result.posted()) [[unlikely]] {
    if (!result.busy()) Stop(workspace_.endpoint.Error("fi_trecv", result));
    return false;
  }
  MarkLent(transfer);
  receive_sizes_[posted_++ % kRequestsPerComm] = transfer.size;
  NotePosted();
  return true;
}

// An empty receive is never posted as such: providers mishandle it, or want a descriptor for it.
fabric::PostResult Receiver::PostWithOverflow(Transfer& transfer) {
  const fabric::Buffer overflow = workspace_.overflow->buffer();
  if (transfer.size == 0) return workspace_.endpoint.ReceiveTagged(overflow, TagOf(transfer), 0, transfer);
  return workspace_.endpoint.ReceiveTagged(transfer.buffer(), overflow, TagOf(transfer), transfer);
}

inline void Receiver::NotePosted() {
  if (!listed_unreported_) {
    account_->unreported.push_back(this);
    listed_unreported_ = true;
  }
  if (++account_->unreported_receives >= workspace_.receives_per_report ||
      Precedes(reported_, asked_)) {
    workspace_.ScheduleReport(account_);
  }
}

void Receiver::PostQueued() {
  while (HasQueued()) {
    if (NeverComes(NextQueued())) {
      Fail(NextQueued(), WhyNothingCame());
      ++posted_;
    } else if (!TryPost(NextQueued())) {
      return Schedule();
    }
  }
}

bool Receiver::NeverComes(const Transfer& transfer) const {
  return end_ && !Precedes(transfer.sequence, *end_);
}

absl::Status Receiver::WhyNothingCame() const {
  if (stopped()) return stop_reason();
  if (const auto& loss = peer().loss; loss && !end_) return loss->status;
  return absl::UnavailableError("the sender closed the connection without sending this message");
}

// What a lost peer did send is here already, and has matched; cancelling leaves those alone.
void Receiver::CancelHopeless() {
  ForEachWithProvider([this](Transfer& transfer) {
    if (stopped() || peer().loss || NeverComes(transfer)) Cancel(transfer, WhyNothingCame());
  });
}

void Receiver::Cancel(Transfer& transfer, absl::Status reason) {
  if (transfer.custody != Transfer::Custody::kProvider) return;
  transfer.custody = Transfer::Custody::kProviderAskedToCancel;
  transfer.failure = std::move(reason);
  workspace_.endpoint.Cancel(transfer);
}

// True once nothing more can arrive, and the sink is back.
bool Receiver::Drain() {
  if (!drained_ && end_ == consumed_) {
    drained_ = true;
    Tell(RecordType::kPosted, consumed_);
  }
  const bool lost = peer().loss.has_value();
  if (sink_.state == Sink::State::kIdle) {
    if (drained_) return true;
    // Only cancelled receives let the sender go beyond its credit, and then its End may be stuck
    // behind those messages. Otherwise wait to hear whether there is anything to swallow.
    if (end_ || lost || consumed_ != posted_) PostSink();
  }
  if (sink_.state == Sink::State::kPosted && (drained_ || lost)) {
    sink_.state = Sink::State::kAskedToCancel;
    workspace_.endpoint.Cancel(sink_);
  }
  return sink_.state == Sink::State::kCameBackEmpty;
}

void Receiver::PostSink() {
  if (sink_.bin == nullptr) {
    // The sender goes beyond its credit only with what fits one of these receives.
    auto bin = workspace_.BinFor(consumed_ == posted_ ? 0 : std::ranges::max(receive_sizes_));
    if (!bin.ok()) return Schedule();
    sink_.bin = *std::move(bin);
  }
  const fabric::PostResult result =
      workspace_.endpoint.ReceiveTagged(sink_.bin->buffer(), tag_prefix(), kSequenceMask, sink_);
  if (result.posted()) {
    sink_.state = Sink::State::kPosted;
  } else if (result.busy()) {
    Schedule();
  } else {
    sink_.state = Sink::State::kCameBackEmpty;
  }
}

void Receiver::OnSinkCompletion(fabric::Operation& operation, size_t,
                                const fabric::OperationError* error) {
  auto& sink = static_cast<Sink&>(operation);
  const bool swallowed = error == nullptr;
  sink.state = swallowed ? Sink::State::kIdle : Sink::State::kCameBackEmpty;
  if (swallowed) ++sink.owner.consumed_;
  sink.owner.Schedule();
}

}  // namespace weft::sendrecv
