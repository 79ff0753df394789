#include "protocols/sendrecv/receiver.h"

#include <algorithm>
#include <utility>

#include "protocols/base/data_path.h"

namespace weft::sendrecv {
namespace {

using control::RecordType;

// With this many reported receives unfilled, the sender stays busy until the next report arrives.
constexpr uint32_t kReportLowWatermark = 2;

}  // namespace

Receiver::Receiver(SharedState& shared, std::shared_ptr<PeerState> peer_state,
                   control::ConnId conn_id, uint64_t tag_prefix)
    : CommBase(shared, Direction::kReceive, std::move(peer_state), conn_id, tag_prefix),
      min_fast_size_(shared.min_direct_receive_size),
      // If the provider limits posted receives, all take the slow path, which counts them.
      fast_size_range_(shared.max_posted_receives == UINT64_MAX
                           ? shared.resources.mr_table.max_message_size() + 1 - min_fast_size_
                           : 0) {}

Receiver::~Receiver() {
  shared_.tag_prefixes.erase(tag_prefix());
  if (in_unreported_list_) {
    peer_state_->unreported.EraseIf([this](const Receiver* listed) { return listed == this; });
  }
}

// Does the bookkeeping before the provider call, so that few registers are live across the call.
[[gnu::always_inline]] inline RequestHandle Receiver::TryPostFast(
    const UserBuffer& message) noexcept {
  const std::span<std::byte> bytes = message.bytes;
  MrHandle& mr_handle = *message.mr_handle;
  if (bytes.size() - min_fast_size_ >= fast_size_range_ || !HasOwnMrHandle(message) ||
      !CanAdmitFast()) {
    return {};
  }
  const fabric::Buffer buffer{bytes, mr_handle.descriptor};
  const uint64_t tag = TagOf(posted_);
  TaggedRequest& tagged =
      *Admit(posted_, &OnCompletion, bytes, mr_handle, TaggedRequest::OpState::kPosted);
  ++posted_;
  if (!shared_.endpoint.ReceiveTagged(buffer, tag, tagged).posted()) [[unlikely]] {
    Requeue(tagged);
  } else if (--peer_state_->receives_until_report == 0 || !skip_report_check_) {
    MarkUnreported();
  }
  return RequestHandle::For(tagged);
}

ResultCode Receiver::Receive(std::byte* data, size_t size, int, MrHandle* mr_handle,
                             void*& request_handle) noexcept {
  return data_path::Post(*this, {{data, size}, 0, mr_handle}, request_handle);
}

// Queues even a receive that is bound to fail, so that earlier receives complete before its error.
absl::StatusOr<RequestHandle> Receiver::Enqueue(std::span<const UserBuffer> group) {
  const std::span<std::byte> bytes = group.front().bytes;
  MrHandle& mr_handle = *group.front().mr_handle;
  if (const RequestHandle request_handle = TryPostFast(group.front())) return request_handle;
  const bool queue_was_empty = !HasQueued();
  auto request_handle = Queue(&OnCompletion, bytes, mr_handle);
  if (queue_was_empty) PostQueued();
  return request_handle;
}

void Receiver::Requeue(TaggedRequest& tagged) noexcept {
  --posted_;
  MarkQueued(tagged);
  Schedule();
}

void Receiver::MarkUnreported() noexcept {
  if (!std::exchange(in_unreported_list_, true)) peer_state_->unreported.Push(this);
  skip_report_check_ = reported_ >= rts_until_;
  if (peer_state_->receives_until_report <= 0 || !skip_report_check_) MaybeScheduleReport();
}

void Receiver::MaybeScheduleReport() {
  if (peer_state_->receives_until_report <= 0 || !TryDeferReport())
    shared_.ScheduleReport(peer_state_);
}

// While the sender still has several reported receives to fill, the report is delayed so that it
// covers more. The completion of the receive at the low watermark triggers it.
bool Receiver::TryDeferReport() {
  const MsgSeq sequence = reported_ - kReportLowWatermark;
  const Slot& slot = SlotOf(sequence);
  if (!reports_sizes_ || !slot || slot->sequence != sequence || !slot->is_posted() ||
      slot->is_cancelling()) {
    return false;
  }
  slot->state = TaggedRequest::OpState::kPostedTriggersReport;
  return true;
}

void Receiver::Stop(const absl::Status& reason) {
  if (!StopAdmitting(reason)) return;
  if (!final_count_) SendRecord(RecordType::kRecvClose, {});
  drain_.emplace(shared_, *this, posted_);
  CancelUnmatchable();
}

void Receiver::OnRecord(const control::Record& record) {
  const MsgSeq count(record.value);
  if (record.type == RecordType::kSendCount) peer_sent_ = count;
  if (final_count_) return;
  if (record.type == RecordType::kTruncated) return OnTruncated(count);
  if (record.type == RecordType::kSendClose) {
    final_count_ = count;
    Schedule();
  } else if (record.type == RecordType::kRtsWithSizes) {
    reports_sizes_ = true;
    // Earlier reports had no sizes, so report those receives again.
    reported_ = posted_ - kRequestsPerComm;
  } else if (record.type != RecordType::kRts) {
    return;
  }
  // A closed sender waits for its credits, so its close record acts as an RTS too.
  rts_until_ = count;
  skip_report_check_ = false;
  if (reported_ != posted_) MarkUnreported();
}

void Receiver::CollectPending(control::PendingOps& pending, Instant now) {
  const uint32_t unfinished = CollectUnfinished(now);
  pending.receives += unfinished;
  pending.posted += admitted().value();
  pending.arrived += admitted().value() - unfinished;
  // Keeps the two wrapping counters close enough to compare.
  peer_sent_ = std::max(peer_sent_, posted_ - kRequestsPerComm);
  MsgSeq oldest = peer_sent_;
  ForEachPosted([&oldest](const TaggedRequest& tagged) {
    if (!tagged.is_cancelling() && tagged.sequence < oldest) oldest = tagged.sequence;
  });
  loss_timer_.Update(oldest != peer_sent_ ? std::optional(oldest.value()) : std::nullopt, now);
  if (loss_timer_.age() >= kMissingMessageTimeout) Schedule();
}

telemetry::WaitReason Receiver::WaitReasonOf(const TaggedRequest&) const {
  return telemetry::WaitReason::kMessage;
}

void Receiver::OnTruncated(MsgSeq sequence) {
  ForEachPosted([&](TaggedRequest& tagged) {
    if (tagged.sequence != sequence) return;
    Cancel(tagged, TruncationError(tagged.size));
    tagged.state = TaggedRequest::OpState::kCancellingUnsent;
  });
  if (drain_) drain_->RemoveCancelled(sequence);
  Schedule();
}

std::optional<PostedCount> Receiver::ReportPosted() {
  in_unreported_list_ = false;
  skip_report_check_ = false;
  // Cancelled receives must not be reported.
  if (stopped()) return std::nullopt;
  const uint32_t unreported = posted_ - std::exchange(reported_, posted_);
  // Keeps the two wrapping counters close enough to compare.
  rts_until_ = std::max(rts_until_, reported_);
  if (!reports_sizes_) return PostedCount{conn_id(), posted_};
  ReportSizes(std::min(unreported, kRequestsPerComm));
  return std::nullopt;
}

void Receiver::ReportSizes(uint32_t count) {
  std::array<uint32_t, kRequestsPerComm> sizes;
  for (uint32_t i = 0; i < count; ++i) {
    // An empty slot's receive has had its message, so its size no longer matters.
    const Slot& slot = SlotOf(posted_ - count + i);
    sizes[i] = slot ? slot->size : 0;
  }
  SendRecord(RecordType::kRecvSizes, posted_, std::as_bytes(std::span(sizes).first(count)));
}

void Receiver::OnCompletion(fabric::OpContext& context, size_t length,
                            const fabric::OpError* error) {
  auto& tagged = static_cast<TaggedRequest&>(context);
  auto& receiver = static_cast<Receiver&>(tagged.comm);
  // A request that needs extra work on completion is in a state other than kPosted.
  if (error != nullptr || length > tagged.size || tagged.state != TaggedRequest::OpState::kPosted)
      [[unlikely]] {
    return receiver.OnCompletionSlow(tagged, length, error);
  }
  tagged.size = static_cast<uint32_t>(length);
  tagged.outcome = Request::Outcome::kDone;
  receiver.ReturnBuffer(tagged);
}

void Receiver::OnCompletionSlow(TaggedRequest& tagged, size_t length,
                                const fabric::OpError* error) {
  // A repeated report of a failure; see Sender::OnCompletion.
  if (tagged.state == TaggedRequest::OpState::kReturned) return;
  Schedule();
  const bool cancelled = error != nullptr && error->code == FI_ECANCELED && tagged.is_cancelling();
  if (cancelled) {
    if (drain_ && tagged.state == TaggedRequest::OpState::kCancelling) {
      drain_->AddCancelled(tagged.sequence, tagged.size);
    }
    return Fail(tagged, NoMessageError());
  }
  if (tagged.outcome == Request::Outcome::kPending) ClearFailure(tagged);
  if (error == nullptr && length <= tagged.size) {
    tagged.size = static_cast<uint32_t>(length);
    Succeed(tagged);
  } else if (error == nullptr || error->code == FI_ETRUNC) {
    Fail(tagged, TruncationError(tagged.size));
  } else {
    shared_.resources.stats.OnProviderError(peer(), kRail, error->status);
    Fail(tagged, shared_.resources.control_plane.FailPeer(peer(), error->status).status);
  }
}

void Receiver::Progress(Instant now) {
  if (loss_timer_.age() >= kMissingMessageTimeout) {
    shared_.resources.control_plane.FailPeer(
        peer(), absl::UnavailableError("a message that it sent never came, as happens when a "
                                       "connection breaks; WEFT_PROTOCOL=rdma survives that"));
  }
  PostQueued();
  if (reported_ != posted_ && !stopped()) MarkUnreported();
  CancelUnmatchable();
  FailPostedAfterLoss(now, last_post_after_loss_);
  drained_ = drain_ && !HasPostedBuffers() && drain_->Progress(final_count_);
  // Returns the sender's credits.
  if (drained_ && final_count_ && !std::exchange(final_report_sent_, true)) {
    SendRecord(RecordType::kRecvPosted, {}, BytesOf(PostedCount{conn_id(), *final_count_}));
  }
}

// An empty receive is posted to the overflow buffer: providers mishandle a zero-length buffer, or
// require a descriptor for it.
fabric::PostResult Receiver::PostToProvider(TaggedRequest& tagged) {
  fabric::Endpoint& endpoint = shared_.endpoint;
  const fabric::Buffer overflow = shared_.overflow->buffer();
  const uint64_t tag = TagOf(tagged.sequence);
  if (tagged.size == 0) return endpoint.ReceiveTagged(overflow, tag, tagged);
  if (tagged.size < shared_.min_direct_receive_size) {
    return endpoint.ReceiveTagged(tagged.buffer(), overflow, tag, tagged);
  }
  return endpoint.ReceiveTagged(tagged.buffer(), tag, tagged);
}

void Receiver::PostQueued() {
  for (; HasQueued(); Dequeue()) {
    TaggedRequest& tagged = NextQueued();
    if (IsPastLastMessage(tagged)) {
      Fail(tagged, NoMessageError());
      continue;
    }
    const size_t posted_count = shared_.unfinished_requests - shared_.queued_requests;
    if (posted_count >= shared_.max_posted_receives) return Schedule();
    const fabric::PostResult result = PostToProvider(tagged);
    if (result.busy()) return Schedule();
    if (!result.posted()) return Stop(shared_.endpoint.Error("fi_trecv", result));
    tagged.state = TaggedRequest::OpState::kPosted;
    if (peer().failure()) last_post_after_loss_ = Clock::now();
    --peer_state_->receives_until_report;
    MarkUnreported();
  }
}

bool Receiver::IsPastLastMessage(const TaggedRequest& tagged) const {
  return final_count_ && tagged.sequence >= *final_count_;
}

absl::Status Receiver::NoMessageError() const {
  if (stopped()) return stop_reason();
  if (const auto& peer_failure = peer().failure(); peer_failure && !final_count_)
    return peer_failure->status;
  return SenderClosedError();
}

// Whatever a lost peer did send has matched by now, and a cancel leaves matched receives alone.
void Receiver::CancelUnmatchable() {
  if (open()) return;
  ForEachPosted([this](TaggedRequest& tagged) {
    if (stopped() || peer().failure() || IsPastLastMessage(tagged))
      Cancel(tagged, NoMessageError());
  });
}

void Receiver::CancelPosted() {
  ForEachPosted([this](TaggedRequest& tagged) { shared_.endpoint.Cancel(tagged); });
  if (drain_) drain_->CancelPosted();
}

void Receiver::Cancel(TaggedRequest& tagged, const absl::Status& reason) {
  if (tagged.is_cancelling()) return;
  tagged.state = TaggedRequest::OpState::kCancelling;
  NoteFailure(tagged, reason);
  shared_.endpoint.Cancel(tagged);
}

}  // namespace weft::sendrecv
