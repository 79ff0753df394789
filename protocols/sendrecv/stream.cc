#include "protocols/sendrecv/stream.h"

#include <algorithm>
#include <utility>

#include "protocols/station.h"

namespace weft::sendrecv {

Stream::Stream(Workspace& workspace, Direction direction, std::shared_ptr<Account> account,
               link::Token token, uint64_t tag_prefix)
    : Comm(workspace.facilities, workspace.to_attend, direction, account->peer, token),
      workspace_(workspace),
      account_(std::move(account)),
      registry_(station().RegistryFor(direction)),
      tag_prefix_(tag_prefix) {}

[[gnu::always_inline]] inline Blame Stream::Recycle(Request& request, Verdict verdict) {
  const uint32_t size = request.size;
  Count(size);
  workspace_.transfers().ReleaseOwn(std::move(SlotOf(static_cast<Transfer&>(request).sequence)));
  return verdict.Done(size);
}

Blame Stream::Test(Verdict verdict, Request& request) noexcept {
  return station().Test(*this, request, verdict);
}

Blame Stream::Retire(Request& request, Verdict verdict) {
  if (request.outcome == Request::Outcome::kDone) return Recycle(request, verdict);
  auto& transfer = static_cast<Transfer&>(request);
  Slot& slot = SlotOf(transfer.sequence);
  if (slot.get() == &transfer && !transfer.with_provider()) failed_.push_back(std::move(slot));
  return verdict.Failed(Report(failures_.at(&transfer)));
}

bool Stream::LendsBuffers() const {
  return !known_idle() && std::ranges::any_of(slots_, [](const Slot& slot) {
    return slot && slot->with_provider();
  });
}

uint32_t Stream::SurveyUnfinished(Instant now) {
  if (known_idle()) return 0;
  uint32_t unfinished = 0;
  for (Slot& slot : slots_) {
    if (!slot || slot->finished()) continue;
    ++unfinished;
    NoteWaiting(AwaitedBy(*slot), slot->since, now);
  }
  const bool idle = unfinished == 0 && !LendsBuffers();
  idle_at_ = idle ? std::optional(admitted()) : std::nullopt;
  return unfinished;
}

void Stream::Abandon(const absl::Status& reason) {
  StopAdmitting(reason);
  ForEachWithProvider([&](Transfer& transfer) { Fail(transfer, reason); });
}

absl::StatusOr<Ticket> Stream::Queue(fabric::Operation::Handler handler, std::span<std::byte> bytes,
                                     Registration& registration) {
  WEFT_RETURN_IF_ERROR(stop_reason());
  if (SlotOf(admitted())) return Ticket();
  Transfer* transfer = Admit(admitted(), handler, bytes, registration, Transfer::Custody::kQueued);
  if (transfer == nullptr) return workspace_.allocation_failure();
  MarkQueued(*transfer);
  Schedule();
  return Ticket::For(*transfer);
}

void Stream::MarkQueued(Transfer& transfer) {
  transfer.custody = Transfer::Custody::kQueued;
  ++queued_;
  ++workspace_.queued_requests;
}

void Stream::MarkFailed(Transfer& transfer, const absl::Status& reason) {
  if (transfer.outcome != Request::Outcome::kPending) return;
  transfer.outcome = Request::Outcome::kFailed;
  NoteFailure(transfer, reason);
}

void Stream::Fail(Transfer& transfer, const absl::Status& reason) {
  ReturnBuffer(transfer);
  MarkFailed(transfer, reason);
}

bool Stream::StopAdmitting(const absl::Status& reason) {
  if (!MarkStopped(reason)) return false;
  workspace_.queued_requests -= queued_;
  for (; HasQueued(); --queued_) Fail(*SlotOf(admitted() - 1), reason);
  return true;
}

// Some providers never complete an operation whose peer is dead. Its request then fails while the
// provider still holds the buffer, which deregistration or close reclaims.
void Stream::GiveUpOnLostPeer(Instant now, Instant last_post) {
  const std::optional<link::Loss>& loss = peer().loss;
  if (!loss || !LendsBuffers()) return;
  if (now - std::max(loss->when, last_post) < kGraceAfterLoss) return Schedule();
  ForEachWithProvider([&](Transfer& transfer) { MarkFailed(transfer, loss->status); });
}

}  // namespace weft::sendrecv
