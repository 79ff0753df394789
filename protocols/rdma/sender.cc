#include "protocols/rdma/sender.h"

#include <utility>

#include "protocols/station.h"

namespace weft::rdma {
namespace {

using link::RecordType;
using Outcome = Request::Outcome;

// In steady traffic credits and adverts come by themselves, within about a round trip.
constexpr Duration kPatienceBeforeWant = std::chrono::microseconds(50);
// A message too large to go eagerly is usually one of many, so one Want covers those to come.
constexpr size_t kWantAhead = 256;

}  // namespace

Sender::Sender(Workspace& workspace, std::shared_ptr<Partner> partner, link::Token token,
               link::Features features, const Terms& terms)
    : Stream(workspace, Direction::kSend, std::move(partner), token, features, terms.largest_eager),
      most_sends_(kReceivesPerComm * workspace.facilities.settings.max_recvs) {
  this->partner().Fund(terms.credits);
}

Blame Sender::Send(std::byte* data, size_t size, int tag, Registration* registration,
                   void*& ticket) noexcept {
  Message message{{data, size}, tag, registration};
  return station().PostGroup(*this, {&message, 1}, ticket);
}

[[gnu::always_inline]] inline Blame Sender::Recycle(Request& request, Verdict verdict) {
  const uint32_t size = request.size;
  workspace_.outgoing.Release(sends_.Remove(static_cast<Outgoing&>(request)));
  return verdict.Done(size);
}

Blame Sender::Test(Verdict verdict, Request& request) noexcept {
  return station().Test(*this, request, verdict);
}

absl::StatusOr<Ticket> Sender::Enqueue(std::span<const Message> group) {
  if (const auto& loss = peer().loss) Stop(loss->status);
  if (stopped()) return stop_reason();
  if (sends_.size() == most_sends_) return Ticket();
  auto handle = workspace_.outgoing.Allocate(*this, static_cast<Owner&>(*this), group.front());
  if (!handle) return workspace_.outgoing.failure();
  Outgoing& send = sends_.Add(std::move(handle));
  Lane& lane = lanes_.For(send.tag);
  if (!lane.waiting.empty() || !TryStart(lane, send)) {
    lane.waiting.Push(&send);
    ++waiting_;
    Hold(send.memory);
    Schedule();
  } else if (send.outcome != Outcome::kAwaitsRecord) {
    partner().Pump();
  } else if (partner().HurryMessage(); HasLeft(send)) {
    workspace_.outgoing.Release(sends_.Remove(send));
    return Ticket::Done(group.front().bytes.size());
  }
  return Ticket::For(send);
}

void Sender::Settle(Request& request) {
  auto& send = static_cast<Outgoing&>(request);
  if (!HasLeft(send)) link().Hurry(peer());
  if (HasLeft(send)) {
    send.outcome = Outcome::kDone;
  } else if (const auto& loss = peer().loss) {
    Fail(send, loss->status);
  }
}

Blame Sender::Retire(Request& request, Verdict verdict) {
  if (request.outcome == Outcome::kDone) return Recycle(request, verdict);
  return verdict.Failed(Report(static_cast<Outgoing&>(request).failure));
}

void Sender::Stop(const absl::Status& reason) {
  if (!MarkStopped(reason)) return;
  for (const auto& lane : lanes_) {
    while (!lane->waiting.empty()) {
      Outgoing& send = *lane->waiting.Pop();
      LetGo(send.memory);
      Fail(send, reason);
    }
  }
  waiting_ = 0;
  partner().writer().Withdraw(*this, reason);
}

void Sender::Abandon(const absl::Status& reason) {
  Stop(reason);
  FailUnfinished(reason);
}

bool Sender::OnRecord(const link::Record& record) {
  if (record.type == RecordType::kAdvert) {
    return stopped() || OnAdvert(static_cast<int>(record.value), record.body);
  }
  receiver_closed_ = true;
  Stop(ReceiverClosed());
  return true;
}

void Sender::Advance(Instant now) {
  const std::optional<link::Loss>& loss = peer().loss;
  if (loss) Stop(loss->status);
  if (waiting_ != 0) {
    for (const auto& lane : lanes_) StartWaiting(*lane, now);
    if (writing_ != 0) partner().Pump();
  }
  if (!stopped()) return;
  if (writing_ == 0) {
    if (std::exchange(told_halted_, true)) return;
    link().Send(peer(), {RecordType::kHalted, token(), immediates_delivered_});
  } else if (loss && now - loss->when < kGraceAfterLoss) {
    Schedule();
  } else if (loss) {
    // Some providers never finish a write whose peer is gone. Its request then fails while the
    // buffer is still lent, and deregistering or closing takes the buffer back.
    FailUnfinished(loss->status);
  }
}

void Sender::OnWriteEnded(Write& write) {
  auto& send = static_cast<Outgoing&>(write);
  --writing_;
  LetGo(send.memory);
  immediates_delivered_ += send.immediates_delivered;
  if (stopped()) Schedule();
  if (!send.failure.ok()) {
    Fail(send, send.failure);
  } else if (send.immediates_delivered == 0) {
    Announce(send);
  } else {
    send.outcome = Outcome::kDone;
  }
}

bool Sender::OnAdvert(int tag, std::span<const std::byte> body) {
  const auto header = Consume<AdvertHeader>(body);
  if (!header || header->epoch != 0) return false;
  Lane& lane = lanes_.For(tag);
  const int ahead = header->ordinal - lane.place.next;
  // Its message has gone on credit.
  if (ahead < 0) return true;
  if (std::cmp_not_equal(ahead, lane.adverts.size()) || adverts_ == kBuffersPerComm ||
      body.size() != (header->size == 0 ? 0 : peer().rails * sizeof(Target))) {
    return false;
  }
  Advert advert{header->size, (features_ & kAnyImmediateFeature) != 0 ? header->slot : Slot::kNone};
  std::ranges::copy(body, std::as_writable_bytes(std::span(advert.targets)).begin());
  lane.adverts.Push(advert);
  ++adverts_;
  if (!lane.waiting.empty()) Schedule();
  return true;
}

[[gnu::always_inline]] inline bool Sender::TryStart(Lane& lane, Outgoing& send) {
  const bool advertised = !lane.adverts.empty();
  const bool eager = MayGoEagerly(send.size);
  if (advertised) {
    send.advert = lane.adverts.Pop();
    --adverts_;
  } else if (!eager || !partner().TakeCredit()) {
    return false;
  }
  send.ordinal = lane.place.next;
  ++lane.place.next;
  if (lane.place.wanted != 0) --lane.place.wanted;
  if (eager) {
    AwaitRecord(send, Tell(RecordType::kEager, send.tag, EagerHeader{send.ordinal, !advertised},
                           send.bytes));
  } else {
    StartWrite(send);
  }
  return true;
}

// As when a provider truncates it, a message that is too long counts as sent, and its receiver gets
// the error.
void Sender::StartWrite(Outgoing& send) {
  if (send.size == 0 || send.size > send.advert.size) return Announce(send);
  ++writing_;
  Hold(send.memory);
  partner().writer().Add(send);
}

void Sender::StartWaiting(Lane& lane, Instant now) {
  while (!lane.waiting.empty()) {
    if (!TryStart(lane, *lane.waiting.front())) return AskIfStuck(lane, now);
    LetGo(lane.waiting.Pop()->memory);
    --waiting_;
    lane.stuck_since.reset();
  }
}

void Sender::AskIfStuck(Lane& lane, Instant now) {
  const bool eager = MayGoEagerly(lane.waiting.front()->size);
  if (eager) partner().AwaitCredit(*this);
  if (lane.place.wanted != 0) return;
  if (!lane.stuck_since) lane.stuck_since = now;
  if (now - *lane.stuck_since < kPatienceBeforeWant) return Schedule();
  lane.place.wanted = static_cast<uint16_t>(lane.waiting.size() + (eager ? 0 : kWantAhead));
  Tell(RecordType::kWant, lane.tag(), Want{lane.place.next + lane.place.wanted});
}

void Sender::Announce(Outgoing& send) {
  AwaitRecord(send, Tell(RecordType::kWritten, send.tag, Written{send.ordinal, 0, send.size}));
}

[[gnu::always_inline]] inline void Sender::AwaitRecord(Outgoing& send, bool queued) {
  link::Peer& to = peer();
  // Before its own goodbye, a station stops every sender.
  if (!queued) return Fail(send, to.loss ? to.loss->status : stop_reason());
  send.outcome = Outcome::kAwaitsRecord;
  send.record_end = to.channel.end_of_queue();
  to.confirmation.sent_since_last_round = true;
}

void Sender::Fail(Outgoing& send, const absl::Status& reason) {
  send.outcome = Outcome::kFailed;
  send.failure.Update(reason);
}

void Sender::FailUnfinished(const absl::Status& reason) {
  for (const auto& send : sends_) {
    if (send->outcome == Outcome::kAwaitsRecord && HasLeft(*send)) send->outcome = Outcome::kDone;
    if (!send->finished()) Fail(*send, reason);
  }
}

}  // namespace weft::rdma
