#include "protocols/rdma/sender.h"

#include <utility>

#include "core/crc32c.h"

namespace weft::rdma {
namespace {

using link::RecordType;
using Outcome = Request::Outcome;

// In steady traffic, credits and CTS records arrive without an RTS, within about a round trip.
constexpr Duration kPatienceBeforeWant = std::chrono::microseconds(50);
// A message too large for a credit is usually one of many, so one RTS covers this many more.
constexpr size_t kWantAhead = 256;

}  // namespace

Sender::Sender(Workspace& workspace, std::shared_ptr<Partner> partner, link::Token token,
               link::Features features, const Terms& terms)
    : Stream(workspace, Direction::kSend, std::move(partner), token, features, terms),
      most_sends_(kReceivesPerComm * workspace.facilities.settings.max_recvs) {
  this->partner().Fund(terms);
}

[[gnu::always_inline]] inline bool Sender::TakeClearance(Lane& lane, const Message& message) {
  return !lane.adverts.empty() || (MayGoOnCredit(message) && partner().TakeCredit());
}

[[gnu::always_inline]] inline void Sender::AwaitRecord(Outgoing& send, bool queued) {
  if (!queued) return FailUnqueued(send);
  send.outcome = Outcome::kAwaitsRecord;
  send.record_end = peer().channel.end_of_queue();
  link().NoteDataSent(peer());
}

[[gnu::always_inline]] inline void Sender::Start(Lane& lane, Outgoing& send) {
  const Ordinal ordinal = send.ordinal = lane.place.next;
  lane.Step();
  const EagerHeader header{ordinal, lane.adverts.empty()};
  if (!lane.adverts.empty()) {
    if (!MayCopy(send.message, lane.adverts.front())) return StartWrite(send, TakeAdvert(lane));
    TakeAdvert(lane);
  }
  if (checksummed()) [[unlikely]] {
    return StartSummed(send, header);
  }
  AwaitRecord(send, Tell(RecordType::kEager, lane.tag(), header, send.message.bytes));
}

[[gnu::always_inline]] inline Ticket Sender::StartAtOnce(Lane& lane,
                                                         Pool<Outgoing>::Handle handle) {
  Outgoing& send = sends_.Add(std::move(handle));
  Start(lane, send);
  if (send.outcome != Outcome::kAwaitsRecord) {
    partner().Pump();
  } else if (partner().HurryMessage() && HasLeft(send)) {
    const uint32_t size = send.size;
    workspace_.outgoing.Release(sends_.Remove(send));
    Count(size);
    return Ticket::Done(size);
  }
  return Ticket::For(send);
}

// Does the bookkeeping after the inject, while the message is already in flight.
[[gnu::always_inline]] inline bool Sender::TryExpress(Lane& lane, const Message& message) {
  if (!partner().may_hurry_message() || checksummed()) return false;
  const bool on_credit = lane.adverts.empty();
  if (!on_credit && !MayCopy(message, lane.adverts.front())) return false;
  const EagerHeader header{lane.place.next, on_credit};
  if (!link().TryExpress(peer(), RecordFor(RecordType::kEager, lane.tag(), header),
                         message.bytes)) {
    return false;
  }
  lane.Step();
  if (!lane.adverts.empty()) TakeAdvert(lane);
  Count(message.bytes.size());
  partner().NoteMessageHurried();
  link().NoteDataSent(peer());
  return true;
}

[[gnu::always_inline]] inline Ticket Sender::PostAtOnce(const Message& message) {
  if (!clear() || !Suits(message) || sends_.size() == most_sends_ ||
      !workspace_.outgoing.has_entry()) {
    return {};
  }
  Lane& lane = lanes_.For(message.tag);
  if (!lane.waiting.empty() || !TakeClearance(lane, message)) return {};
  if (TryExpress(lane, message)) return Ticket::Done(message.bytes.size());
  return StartAtOnce(lane, workspace_.outgoing.Allocate(*this, message));
}

Blame Sender::Send(std::byte* data, size_t size, int tag, Registration* registration,
                   void*& ticket) noexcept {
  return station().Post(*this, {{data, size}, tag, registration}, ticket);
}

[[gnu::always_inline]] inline bool Sender::IsDone(const Request& request) const {
  return request.outcome == Outcome::kAwaitsRecord ? HasLeft(static_cast<const Outgoing&>(request))
                                                   : request.outcome == Outcome::kDone;
}

[[gnu::always_inline]] inline Blame Sender::Recycle(Request& request, Verdict verdict) {
  const uint32_t size = request.size;
  Count(size);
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
  const Message& message = group.front();
  auto handle = workspace_.outgoing.Allocate(*this, message);
  if (!handle) return workspace_.outgoing.failure();
  Lane& lane = lanes_.For(message.tag);
  if (lane.waiting.empty() && TakeClearance(lane, message)) {
    return StartAtOnce(lane, std::move(handle));
  }
  Outgoing& send = sends_.Add(std::move(handle));
  lane.waiting.Push(&send);
  ++waiting_;
  Hold(*message.registration);
  Schedule();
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
      LetGo(*send.message.registration);
      Fail(send, reason);
    }
  }
  waiting_ = 0;
  partner().writer().Withdraw(*this, reason);
}

void Sender::Abandon(const absl::Status& reason) {
  Stop(reason);
  FailUnfinished(reason);
  GiveUpDoubted(reason);
}

void Sender::Survey(link::Wait& wait, Instant now) {
  using enum telemetry::Awaits;
  for (const auto& send : sends_) {
    if (send->finished() || IsDone(*send)) continue;
    ++wait.sends;
    const bool started = send->write || send->outcome == Outcome::kAwaitsRecord;
    NoteWaiting(started ? kDelivery : kReceive, send->since, now);
  }
  // Where a write completes before it lands, an endpoint reset may have dropped its immediate. The
  // count lets the receiver detect that.
  const auto fenced = [](const link::RemoteRail& rail) { return rail.epoch != link::Epoch{}; };
  if (immediates_told_ != immediates_delivered_ && !told_halted_ &&
      !workspace_.facilities.rails.front()->nic().profile.confirms_delivery &&
      std::ranges::any_of(peer().remote, fenced)) {
    link().Send(peer(), {RecordType::kTally, token(), immediates_told_ = immediates_delivered_});
  }
}

bool Sender::OnRecord(const link::Record& record) {
  const auto tag = static_cast<int>(record.value);
  if (record.type == RecordType::kAdvert) return stopped() || OnAdvert(tag, record.body);
  if (record.type == RecordType::kStanding) return OnStanding(tag, record.body);
  if (record.type == RecordType::kRetarget) return OnRetarget(tag, record.body);
  receiver_closed_ = true;
  all_received_ = record.value != 0;
  Stop(ReceiverClosed());
  return true;
}

void Sender::Advance(Instant now) {
  const std::optional<link::Loss>& loss = peer().loss;
  if (loss) {
    Stop(loss->status);
    GiveUpDoubted(loss->status);
  }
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
    // Some providers never complete a write to a dead peer. The request then fails while the
    // provider still holds the buffer, unless the data is known to have landed and an endpoint
    // reset will complete the write.
    link().AbandonHopelessWrites(peer());
    if (!all_received_ || !workspace_.facilities.rails.front()->can_fence()) {
      FailUnfinished(loss->status);
    }
  }
}

void Sender::OnWriteEnded(Write& write) {
  auto& send = static_cast<Outgoing&>(write.request);
  --writing_;
  LetGo(write.memory);
  immediates_delivered_ += write.immediates_delivered;
  if (stopped()) Schedule();
  if (send.finished()) return;
  if (all_received_ || (write.failure.ok() && !write.needs_written)) {
    send.outcome = Outcome::kDone;
  } else if (write.failure.ok()) {
    Announce(send, write.immediates_delivered, write.delivered_over);
  } else {
    Fail(send, write.failure);
  }
}

void Sender::OnWriteDoubted(Write& write) {
  const auto& send = static_cast<Outgoing&>(write.request);
  const Doubt doubt{.ordinal = send.ordinal, .slot = write.advert.slot};
  if (!Tell(RecordType::kDoubt, send.message.tag, doubt)) Schedule();
}

void Sender::OnPieceDelivered(Write& write, PieceSum sum) {
  const auto& send = static_cast<Outgoing&>(write.request);
  sum.ordinal = send.ordinal;
  Tell(RecordType::kSum, send.message.tag, sum);
}

bool Sender::OnStanding(int tag, std::span<const std::byte> body) {
  const auto standing = Consume<Standing>(body);
  Write* write = standing ? FindWrite(tag, standing->ordinal) : nullptr;
  if (!standing || write == nullptr || !write->awaits_standing) return false;
  // Only immediates can have completed the message, so that answer is invalid if it needs a FIN.
  const bool sound = standing->finished == 0 || !write->needs_written;
  if (!sound) StopForNonsense();
  if (!sound || standing->finished == 0) write->failure.Update(stop_reason());
  partner().writer().Resolve(*write, *standing);
  partner().Pump();
  return true;
}

bool Sender::OnRetarget(int tag, std::span<const std::byte> body) {
  const auto news = Consume<Retarget>(body);
  if (!news || news->rail >= peer().rails) return false;
  Lane& lane = lanes_.For(tag);
  const int ahead = news->ordinal - lane.place.next;
  if (ahead >= 0 && std::cmp_less(ahead, lane.adverts.size())) {
    lane.adverts[static_cast<size_t>(ahead)].targets[news->rail] = news->target;
  } else if (Write* write = FindWrite(tag, news->ordinal)) {
    write->advert.targets[news->rail] = news->target;
  }
  return true;
}

Write* Sender::FindWrite(int tag, Ordinal ordinal) {
  for (const auto& send : sends_) {
    std::optional<Write>& write = send->write;
    if (write && send->ordinal == ordinal && send->message.tag == tag &&
        (write->awaits_standing || send->outcome == Outcome::kPending)) {
      return &*write;
    }
  }
  return nullptr;
}

void Sender::GiveUpDoubted(const absl::Status& reason) {
  for (const auto& send : sends_) {
    std::optional<Write>& write = send->write;
    if (!write || !write->awaits_standing) continue;
    write->failure.Update(reason);
    partner().writer().Resolve(*write, {});
  }
}

bool Sender::OnAdvert(int tag, std::span<const std::byte> body) {
  const auto header = Consume<AdvertHeader>(body);
  if (!header) return false;
  Lane& lane = lanes_.For(tag);
  const int ahead = header->ordinal - lane.place.next;
  // The message for this buffer has already been sent on a credit.
  if (ahead < 0) return true;
  if (std::cmp_not_equal(ahead, lane.adverts.size()) || adverts_ == kBuffersPerComm ||
      body.size() != (header->size == 0 ? 0 : peer().rails * sizeof(Target))) {
    return false;
  }
  Advert advert{header->size, (features_ & kAnyImmediateFeature) != 0 ? header->slot : Slot::kNone,
                header->on_gpu != 0};
  std::ranges::copy(body, std::as_writable_bytes(std::span(advert.targets)).begin());
  lane.adverts.Push(advert);
  ++adverts_;
  if (!lane.waiting.empty()) Schedule();
  return true;
}

void Sender::StartSummed(Outgoing& send, EagerHeader header) {
  const Message& message = send.message;
  const SummedEagerHeader summed{header, Crc32c(message.bytes)};
  AwaitRecord(send, Tell(RecordType::kEager, message.tag, summed, message.bytes));
}

// A message larger than its buffer counts as sent, and the receiver gets the error, just as when a
// provider truncates a message.
void Sender::StartWrite(Outgoing& send, const Advert& advert) {
  if (send.size == 0 || send.size > advert.size) return Announce(send, 0, 0);
  Registration& memory = *send.message.registration;
  ++writing_;
  Hold(memory);
  partner().writer().Add(
      send.write.emplace(Write{*this, send, send.message.bytes, memory, advert, features_}));
}

void Sender::StartWaiting(Lane& lane, Instant now) {
  while (!lane.waiting.empty()) {
    if (!TakeClearance(lane, lane.waiting.front()->message)) return AskIfStuck(lane, now);
    Outgoing& send = *lane.waiting.Pop();
    LetGo(*send.message.registration);
    Start(lane, send);
    --waiting_;
    lane.stuck_since.reset();
  }
}

void Sender::AskIfStuck(Lane& lane, Instant now) {
  const bool small = MayGoOnCredit(lane.waiting.front()->message);
  if (small) partner().AwaitCredit(*this);
  if (lane.place.wanted != 0) return;
  if (!lane.stuck_since) lane.stuck_since = now;
  if (now - *lane.stuck_since < kPatienceBeforeWant) return Schedule();
  lane.place.wanted = static_cast<uint16_t>(lane.waiting.size() + (small ? 0 : kWantAhead));
  Tell(RecordType::kWant, lane.tag(), Want{lane.place.next + lane.place.wanted});
}

void Sender::Announce(Outgoing& send, uint32_t immediates, link::RailSet rails) {
  const Written written{send.ordinal, static_cast<uint16_t>(immediates), send.size, rails};
  AwaitRecord(send, Tell(RecordType::kWritten, send.message.tag, written));
}

// A record is dropped only if the peer is lost or the worker has disconnected. A worker stops every
// sender before it disconnects, so one of the two reasons is set.
void Sender::FailUnqueued(Outgoing& send) {
  const std::optional<link::Loss>& loss = peer().loss;
  Fail(send, loss ? loss->status : stop_reason());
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
