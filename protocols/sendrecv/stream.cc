#include "protocols/sendrecv/stream.h"

#include <utility>

namespace weft::sendrecv {
namespace {

// A completion can be read a little after the news that its peer has left.
constexpr Duration kGraceAfterLoss = std::chrono::seconds(1);

void MarkFailed(Transfer& transfer, const absl::Status& reason) {
  if (transfer.outcome != Request::Outcome::kPending) return;
  transfer.outcome = Request::Outcome::kFailed;
  transfer.failure = reason;
}

}  // namespace

Stream::Stream(Workspace& workspace, Direction direction, std::shared_ptr<Account> account,
               link::Token token, uint64_t tag_prefix)
    : Comm(workspace.facilities, direction, account->peer),
      workspace_(workspace),
      account_(std::move(account)),
      token_(token),
      tag_prefix_(tag_prefix) {}

Verdict Stream::Retire(Request& request) {
  auto& transfer = static_cast<Transfer&>(request);
  if (transfer.outcome == Request::Outcome::kFailed) [[unlikely]] {
    return RetireFailed(transfer);
  }
  const uint32_t size = transfer.size;
  workspace_.transfers().Release(std::move(SlotOf(transfer.sequence)));
  return {.done = true, .size = size};
}

Verdict Stream::RetireFailed(Transfer& transfer) {
  Slot& slot = SlotOf(transfer.sequence);
  if (slot.get() == &transfer && !transfer.with_provider()) failed_.push_back(std::move(slot));
  return {.code = Report(transfer.failure), .done = true};
}

void Stream::Release() {
  released_ = true;
  Schedule();
}

bool Stream::Attend(Instant now) {
  scheduled_ = false;
  const bool peer_is_served = Advance(now);
  GiveUpOnLostPeer(now);
  return released_ && peer_is_served && with_provider_ == 0 && !scheduled_;
}

void Stream::Abandon(const absl::Status& reason) {
  MarkStopped(reason);
  ForEachWithProvider([&](Transfer& transfer) { Fail(transfer, reason); });
  with_provider_ = 0;
}

Posting Stream::Refusal() {
  if (stopped()) return {.code = Report(stop_reason_)};
  if (SlotOf(admitted_)) return {.wants_poll = true};
  return {.code = Report(workspace_.allocation_failure())};
}

void Stream::Fail(Transfer& transfer, const absl::Status& reason) {
  ReturnBuffer(transfer);
  MarkFailed(transfer, reason);
}

bool Stream::MarkStopped(const absl::Status& reason) {
  if (stopped()) return false;
  stop_reason_ = reason;
  for (; HasQueued(); --admitted_) Fail(*SlotOf(admitted_ - 1), reason);
  Schedule();
  return true;
}

// Some providers never finish an operation whose peer is gone. Its request then fails while the
// buffer is still lent, and deregistering or closing takes the buffer back.
void Stream::GiveUpOnLostPeer(Instant now) {
  const std::optional<link::Loss>& loss = peer().loss;
  if (!loss || with_provider_ == 0) return;
  if (now - loss->when < kGraceAfterLoss) return Schedule();
  ForEachWithProvider([&](Transfer& transfer) { MarkFailed(transfer, loss->status); });
}

}  // namespace weft::sendrecv
