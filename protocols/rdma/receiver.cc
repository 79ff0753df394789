#include "protocols/rdma/receiver.h"

#include <utility>

#include "core/crc32c.h"
#include "protocols/rdma/ordered_copy.h"

namespace weft::rdma {
namespace {

using link::RecordType;
using Outcome = Request::Outcome;

// Time to reap, on every rail, the immediates of writes that landed before an endpoint reset.
constexpr Duration kSettlingTime = std::chrono::milliseconds(20);

Target TargetOf(const Landing& landing, size_t rail) {
  if (!landing.memory.ServesOn(rail)) return {kNoAddress, 0};
  const fabric::MemoryRegion& region = landing.memory.claims[rail].region();
  return {region.RemoteAddressOf(landing.bytes.data()), static_cast<uint64_t>(region.key())};
}

}  // namespace

Receiver::Receiver(Workspace& workspace, std::shared_ptr<Partner> partner, link::Token token,
                   link::Features features)
    : Stream(workspace, Direction::kReceive, std::move(partner), token, features, workspace.terms) {
}

[[gnu::always_inline]] inline void Receiver::Post(Incoming& receive, size_t index,
                                                  ReceiveLane& lane, const Message& buffer) {
  if (lane.has_early()) return TakeEarly(receive, index, lane, buffer);
  auto landing = workspace_.landings.Allocate(receive, receive.sizes[index] = 0, lane, buffer);
  if (!landing) [[unlikely]] {
    return Stop(workspace_.landings.failure());
  }
  lane.Post(std::move(landing), !MayGoUnadvertised(buffer.bytes.size()));
  ++buffers_;
  Hold(*buffer.registration);
  if (lane.owes_adverts()) partner().AwaitDeparture(*this);
}

[[gnu::always_inline]] inline Ticket Receiver::PostAtOnce(const Message& buffer) {
  if (!clear() || !Suits(buffer) || full() || !workspace_.incoming.has_entry()) return {};
  ReceiveLane& lane = lanes_.For(buffer.tag);
  if (!lane.HasRoomFor(1)) return {};
  Incoming& receive = receives_.Add(workspace_.incoming.Allocate(*this, size_t{1}));
  Post(receive, 0, lane, buffer);
  if (lane.owes_adverts_now()) AdvertiseSoon();
  return Ticket::For(receive);
}

Blame Receiver::Receive(std::byte* data, size_t size, int tag, Registration* registration,
                        void*& ticket) noexcept {
  return station().Post(*this, {{data, size}, tag, registration}, ticket);
}

[[gnu::always_inline]] inline void Receiver::Fill(Incoming& receive, uint32_t& size,
                                                  std::span<std::byte> buffer,
                                                  std::span<const std::byte> message) {
  size = static_cast<uint32_t>(message.size());
  if (message.size() > buffer.size()) return NoteTooLong(receive, buffer.size());
  CopyInOrder(message, buffer.data());
}

[[gnu::always_inline]] inline void Receiver::Finish(ReceiveLane::LandingHandle landing) {
  ReceiveLane& lane = landing->lane;
  lane.NoteMessageOf(landing->size);
  if (landing->slot != Slot::kNone) workspace_.slots.GiveBack(landing->slot);
  LetGo(landing->memory);
  CountFinished(landing->receive);
  --buffers_;
  workspace_.landings.Release(std::move(landing));
  if (stopped()) {
    Schedule();
  } else if (lane.owes_adverts_now()) {
    link().ScheduleFlush(peer());
  }
}

[[gnu::always_inline]] inline bool Receiver::OnEager(int tag, std::span<const std::byte> body) {
  const auto header = Consume<EagerHeader>(body);
  if (!header || (header->on_credit != 0 && !MayGoUnadvertised(0))) return false;
  if ((checksummed() && !CheckEager(body)) || !MayGoEagerly(body.size())) return false;
  ReceiveLane& lane = lanes_.For(tag);
  if (auto landing = lane.Take(header->ordinal)) {
    // The CTS told the sender that this GPU buffer must be written, not sent eagerly.
    if (landing->memory.gpu) [[unlikely]] {
      StopForNonsense();
    }
    if (!stopped()) Fill(landing->receive, landing->size, landing->bytes, body);
    Finish(std::move(landing));
  } else if (!stopped()) {
    return header->on_credit != 0 && KeepEarly(lane, *header, body);
  }
  if (header->on_credit != 0) partner().OweCredit();
  return true;
}

[[gnu::always_inline]] inline Blame Receiver::Recycle(Request& request, Verdict verdict) {
  auto& receive = static_cast<Incoming&>(request);
  Blame none = Blame::kNone;
  if (receive.buffers == 1) {
    Count(receive.sizes[0]);
    none = verdict.Done(receive.sizes[0]);
  } else {
    const auto sizes = std::span(receive.sizes).first(receive.buffers);
    for (const uint32_t size : sizes) Count(size);
    none = verdict.Done(sizes);
  }
  workspace_.incoming.Release(receives_.Remove(receive));
  return none;
}

Blame Receiver::Test(Verdict verdict, Request& request) noexcept {
  return station().Test(*this, request, verdict);
}

// Accepts even a receive that is bound to fail, so that earlier receives complete before its error.
absl::StatusOr<Ticket> Receiver::Enqueue(std::span<const Message> group) {
  if (stopped()) return stop_reason();
  if (full()) return Ticket();
  for (const Message& buffer : group) {
    if (!lanes_.For(buffer.tag).HasRoomFor(group.size())) return Ticket();
  }
  auto handle = workspace_.incoming.Allocate(*this, group.size());
  if (!handle) return workspace_.incoming.failure();
  Incoming& receive = receives_.Add(std::move(handle));
  bool urgent = false;
  for (size_t i = 0; i < group.size(); ++i) {
    ReceiveLane& lane = lanes_.For(group[i].tag);
    Post(receive, i, lane, group[i]);
    // A grouped receive waits for its slowest sender, so its CTS records are never delayed.
    urgent |= group.size() > 1 ? lane.owes_adverts() : lane.owes_adverts_now();
  }
  if (!open()) {
    Schedule();
  } else if (urgent) {
    AdvertiseSoon();
  }
  return Ticket::For(receive);
}

Blame Receiver::Retire(Request& request, Verdict verdict) {
  if (request.outcome == Outcome::kDone) return Recycle(request, verdict);
  auto& receive = static_cast<Incoming&>(request);
  if (!std::exchange(receive.failure_reported, true)) ++failures_reported_;
  return verdict.Failed(Report(receive.failure));
}

void Receiver::Stop(const absl::Status& reason) {
  if (!MarkStopped(reason)) return;
  if (!immediates_in_all_) {
    link().Send(peer(), {RecordType::kHalt, token(), buffers_ == 0});
    // If a rail has just failed, only this record tells the sender that its last writes landed.
    peer().confirmation.due_on_leaving = true;
  }
  FailUnfinished(reason);
  GiveUp(Which::kUnadvertised, reason);
  for (const auto& lane : lanes_) {
    for (; lane->has_early(); lane->TakeEarly()) partner().ReleaseHeldCredit();
  }
  partner().ReturnCreditsSoon();
}

void Receiver::Abandon(const absl::Status& reason) {
  Stop(reason);
  GiveUp(Which::kAll, reason);
}

void Receiver::Survey(link::Wait& wait, Instant now) {
  for (const auto& receive : receives_) {
    if (receive->finished()) continue;
    ++wait.receives;
    NoteWaiting(telemetry::Awaits::kMessage, receive->since, now);
  }
  wait.arrived += immediates_seen_;
  // Keeps the two wrapping counters close enough to compare.
  if (link::Precedes(immediates_sent_, immediates_seen_)) immediates_sent_ = immediates_seen_;
  const bool missing = immediates_sent_ != immediates_seen_ && buffers_ != 0;
  arrears_.Note(missing ? std::optional(immediates_seen_) : std::nullopt, now);
  if (arrears_.age() >= kLongestLag) Schedule();
}

void Receiver::Advertise() {
  if (!open()) return;
  for (const auto& lane : lanes_) {
    while (Landing* landing = lane->NextToAdvertise()) SendAdvert(*landing);
  }
}

void Receiver::OnPiece(Landing& landing, uint8_t rail, const Immediate& piece) {
  landing.written_over |= link::OnlyRail(rail);
  ++immediates_seen_;
  if (!open()) Schedule();
  if (piece.pieces != 0 && !landing.doubted) {
    if (piece.length > landing.bytes.size() || landing.size > landing.bytes.size() - piece.length) {
      return StopForNonsense();
    }
    landing.size += piece.length;
    landing.immediates_in_all = static_cast<uint16_t>(piece.pieces);
  }
  if (++landing.immediates_seen == landing.immediates_in_all) FinishWritten(landing);
}

void Receiver::OnRekeyed(uint8_t rail) {
  for (const auto& lane : lanes_) {
    lane->ForEachBuffer([&](const Landing& landing) {
      if (!landing.advertised || landing.bytes.empty()) return;
      Tell(RecordType::kRetarget, lane->tag(),
           Retarget{.ordinal = landing.ordinal, .rail = rail, .target = TargetOf(landing, rail)});
    });
  }
}

bool Receiver::OnRecord(const link::Record& record) {
  const auto tag = static_cast<int>(record.value);
  if (immediates_in_all_) return false;
  if (record.type == RecordType::kEager) return OnEager(tag, record.body);
  if (record.type == RecordType::kWritten) return OnWritten(tag, record.body);
  if (record.type == RecordType::kWant) return OnWant(tag, record.body);
  if (record.type == RecordType::kDoubt) return OnDoubt(tag, record.body);
  if (record.type == RecordType::kSum) return OnSum(tag, record.body);
  immediates_sent_ = record.value;
  if (record.type == RecordType::kTally) return true;
  immediates_in_all_ = record.value;
  Schedule();
  return true;
}

void Receiver::Advance(Instant now) {
  if (!questions_.empty()) AnswerDoubts(now);
  if (arrears_.age() >= kLongestLag) {
    link().Lose(peer(), absl::UnavailableError("a write that it reports as done never came"));
  }
  const std::optional<link::Loss>& loss = peer().loss;
  if (buffers_ == 0 || (!immediates_in_all_ && !loss)) return;
  const absl::Status reason = loss && !immediates_in_all_ ? loss->status : SenderClosed();
  const bool all_seen =
      immediates_in_all_ && !link::Precedes(immediates_seen_, *immediates_in_all_);
  GiveUp(all_seen ? Which::kAll : Which::kUnadvertised, reason);
  if (buffers_ == 0 || !loss) return;
  if (now - loss->when < kGraceAfterLoss) return Schedule();
  if (immediates_in_all_ || peer().writes_ended) return GiveUp(Which::kAll, reason);
  // A write may still land, so the buffers stay posted until deregistration or close reclaims them.
  FailUnfinished(reason);
}

void Receiver::TakeEarly(Incoming& receive, size_t index, ReceiveLane& lane,
                         const Message& buffer) {
  auto parcel = lane.TakeEarly();
  Fill(receive, receive.sizes[index], buffer.bytes, parcel->bytes());
  CountFinished(receive);
  workspace_.parcels.Release(std::move(parcel));
  partner().ReleaseHeldCredit();
}

void Receiver::AdvertiseSoon() {
  link().ScheduleFlush(peer());
  partner().HurryAdverts();
}

bool Receiver::KeepEarly(ReceiveLane& lane, EagerHeader header,
                         std::span<const std::byte> message) {
  if (header.ordinal != lane.next_early() || !partner().HoldCredit()) return false;
  if (auto parcel = workspace_.parcels.Allocate(message)) {
    lane.Keep(std::move(parcel));
  } else {
    partner().ReleaseHeldCredit();
    Stop(workspace_.parcels.failure());
  }
  return true;
}

bool Receiver::OnWritten(int tag, std::span<const std::byte> body) {
  const auto written = Consume<Written>(body);
  if (!written) return false;
  Landing* landing = lanes_.For(tag).Find(written->ordinal);
  if (landing == nullptr || !landing->advertised) return false;
  landing->size = written->size;
  landing->written_over |= static_cast<link::RailSet>(written->rails);
  if (written->size > landing->bytes.size()) NoteTooLong(landing->receive, landing->bytes.size());
  landing->immediates_in_all = written->immediates;
  if (landing->immediates_seen >= written->immediates) FinishWritten(*landing);
  return true;
}

bool Receiver::OnWant(int tag, std::span<const std::byte> body) {
  const auto want = Consume<Want>(body);
  if (!want) return false;
  ReceiveLane& lane = lanes_.For(tag);
  lane.OnWant(want->until);
  if (lane.owes_adverts()) {
    partner().AwaitDeparture(*this);
    link().ScheduleFlush(peer());
  }
  partner().ReturnCreditsSoon();
  return true;
}

bool Receiver::OnDoubt(int tag, std::span<const std::byte> body) {
  const auto doubt = Consume<Doubt>(body);
  if (!doubt || questions_.size() == kBuffersPerComm) return false;
  if (Landing* landing = FindDoubted(questions_.emplace_back(Question{tag, *doubt}))) {
    landing->doubted = true;
    landing->immediates_in_all = 0;
  }
  answers_due_.reset();
  Schedule();
  return true;
}

// A query follows its reset request, so once no endpoint is draining, the writes cannot land.
void Receiver::AnswerDoubts(Instant now) {
  if (link().fence().draining()) {
    answers_due_.reset();
  } else if (!answers_due_) {
    answers_due_ = now + kSettlingTime;
  }
  if (!peer().loss && (!answers_due_ || now < *answers_due_)) return Schedule();
  for (const Question& question : std::exchange(questions_, {})) {
    const Landing* landing = FindDoubted(question);
    Standing standing{.ordinal = question.doubt.ordinal, .finished = landing == nullptr};
    if (landing != nullptr) standing.immediates_seen = landing->immediates_seen;
    Tell(RecordType::kStanding, question.tag, standing);
  }
}

Landing* Receiver::FindDoubted(const Question& question) {
  Landing* landing = lanes_.For(question.tag).Find(question.doubt.ordinal);
  return landing != nullptr && landing->advertised && landing->slot == question.doubt.slot
             ? landing
             : nullptr;
}

bool Receiver::OnSum(int tag, std::span<const std::byte> body) {
  const auto piece = Consume<PieceSum>(body);
  const Landing* landing = piece ? lanes_.For(tag).Find(piece->ordinal) : nullptr;
  return piece && checksummed() && landing != nullptr && landing->advertised &&
         sums_.Note(*landing, *piece, workspace_.facilities.rails);
}

bool Receiver::CheckEager(std::span<const std::byte>& message) {
  const auto sum = Consume<uint32_t>(message);
  if (sum && *sum != Crc32c(message)) {
    Stop(ChecksumMismatch(message.size(),
                          *workspace_.facilities.rails[peer().channel.delivering_rails().local]));
  }
  return sum.has_value();
}

void Receiver::SendAdvert(Landing& landing) {
  std::array<Target, link::kMostRails> targets;
  size_t rails = 0;
  if (!landing.bytes.empty()) {
    for (; rails < workspace_.facilities.rails.size(); ++rails)
      targets[rails] = TargetOf(landing, rails);
    if ((features_ & kAnyImmediateFeature) != 0) landing.slot = workspace_.slots.Name(landing);
  }
  const auto size = static_cast<uint32_t>(landing.bytes.size());
  Tell(RecordType::kAdvert, landing.lane.tag(),
       AdvertHeader{landing.ordinal, landing.memory.gpu.has_value(), size, landing.slot},
       std::as_bytes(std::span(targets).first(rails)));
}

void Receiver::NoteTooLong(Incoming& receive, size_t buffer_size) {
  receive.failure.Update(TooLongFor(buffer_size));
}

void Receiver::FinishWritten(Landing& landing) {
  if (landing.memory.gpu) {
    workspace_.facilities.flusher.NoteWritten(landing.bytes.data(), landing.written_over);
  }
  if (checksummed()) {
    const bool has_message = !stopped() && landing.size <= landing.bytes.size();
    const absl::Status status =
        has_message ? sums_.Verify(landing, workspace_.facilities.rails) : absl::OkStatus();
    sums_.Forget(landing);
    if (!status.ok()) Stop(status);
  }
  Finish(landing.lane.Take(landing.ordinal));
}

void Receiver::GiveUp(Which buffers, const absl::Status& reason) {
  for (const auto& lane : lanes_) {
    lane->ForEachBuffer([&](Landing& landing) {
      if (landing.advertised && buffers != Which::kAll) return;
      landing.receive.failure.Update(reason);
      sums_.Forget(landing);
      Finish(lane->Take(landing.ordinal));
    });
  }
}

void Receiver::FailUnfinished(const absl::Status& reason) {
  for (const auto& receive : receives_) {
    if (receive->finished()) continue;
    receive->failure.Update(reason);
    receive->outcome = Outcome::kFailed;
  }
}

}  // namespace weft::rdma
