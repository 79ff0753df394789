#include "protocols/sendrecv/comm_base.h"

#include <algorithm>
#include <utility>

#include "protocols/base/data_path.h"

namespace weft::sendrecv {

CommBase::CommBase(SharedState& shared, Direction direction, std::shared_ptr<PeerState> peer_state,
                   control::ConnId conn_id, uint64_t tag_prefix)
    : Comm(shared.resources, shared.deferred_comms, direction, peer_state->peer, conn_id),
      shared_(shared),
      peer_state_(std::move(peer_state)),
      tag_prefix_(tag_prefix) {}

[[gnu::always_inline]] inline ResultCode CommBase::FreeRequest(Request& request,
                                                               TestOutput output) {
  const uint32_t size = request.size;
  CountCompleted(size);
  shared_.request_cache().ReleaseOwn(
      std::move(SlotOf(static_cast<TaggedRequest&>(request).sequence)));
  return output.Done(size);
}

ResultCode CommBase::Test(TestOutput output, Request& request) noexcept {
  return data_path::Test(*this, request, output);
}

ResultCode CommBase::CompleteRequest(Request& request, TestOutput output) {
  if (request.outcome == Request::Outcome::kDone) return FreeRequest(request, output);
  auto& tagged = static_cast<TaggedRequest&>(request);
  Slot& slot = SlotOf(tagged.sequence);
  if (slot.get() == &tagged && !tagged.is_posted()) failed_.push_back(std::move(slot));
  return output.Failed(ReportFailure(failures_.at(&tagged)));
}

bool CommBase::HasPostedBuffers() const {
  return !known_idle() &&
         std::ranges::any_of(slots_, [](const Slot& slot) { return slot && slot->is_posted(); });
}

uint32_t CommBase::CollectUnfinished(Instant now) {
  if (known_idle()) return 0;
  uint32_t unfinished = 0;
  for (Slot& slot : slots_) {
    if (!slot || slot->finished()) continue;
    ++unfinished;
    RecordBacklog(WaitReasonOf(*slot), slot->since, now);
  }
  const bool idle = unfinished == 0 && !HasPostedBuffers();
  idle_at_ = idle ? std::optional(admitted()) : std::nullopt;
  return unfinished;
}

void CommBase::OnEndpointsClosed(const absl::Status& reason) {
  StopAdmitting(reason);
  ForEachPosted([&](TaggedRequest& tagged) { Fail(tagged, reason); });
}

absl::StatusOr<RequestHandle> CommBase::Queue(fabric::OpContext::Handler handler,
                                              std::span<std::byte> bytes, MrHandle& mr_handle) {
  WEFT_RETURN_IF_ERROR(stop_reason());
  if (SlotOf(admitted())) return RequestHandle();
  TaggedRequest* tagged =
      Admit(admitted(), handler, bytes, mr_handle, TaggedRequest::OpState::kQueued);
  if (tagged == nullptr) return shared_.allocation_failure();
  MarkQueued(*tagged);
  Schedule();
  return RequestHandle::For(*tagged);
}

void CommBase::MarkQueued(TaggedRequest& tagged) {
  tagged.state = TaggedRequest::OpState::kQueued;
  ++queued_;
  ++shared_.queued_requests;
}

void CommBase::MarkFailed(TaggedRequest& tagged, const absl::Status& reason) {
  if (tagged.outcome != Request::Outcome::kPending) return;
  tagged.outcome = Request::Outcome::kFailed;
  NoteFailure(tagged, reason);
}

void CommBase::Fail(TaggedRequest& tagged, const absl::Status& reason) {
  ReturnBuffer(tagged);
  MarkFailed(tagged, reason);
}

bool CommBase::StopAdmitting(const absl::Status& reason) {
  if (!MarkStopped(reason)) return false;
  shared_.queued_requests -= queued_;
  for (; HasQueued(); --queued_) Fail(*SlotOf(admitted() - 1), reason);
  return true;
}

// Some providers never complete an operation whose peer is dead. Its request then fails while the
// provider still holds the buffer, which deregistration or close reclaims.
void CommBase::FailPostedAfterLoss(Instant now, Instant last_post) {
  const std::optional<control::PeerFailure>& peer_failure = peer().failure();
  if (!peer_failure || !HasPostedBuffers()) return;
  if (now - std::max(peer_failure->silent_since, last_post) < kPeerLossGracePeriod)
    return Schedule();
  ForEachPosted([&](TaggedRequest& tagged) { MarkFailed(tagged, peer_failure->status); });
}

}  // namespace weft::sendrecv
