#include "protocols/rdma/receive_lane.h"

#include <algorithm>
#include <utility>

namespace weft::rdma {
namespace {

constexpr size_t kLongMessage = size_t{256} << 10;

}  // namespace

void ReceiveLane::Resume(int tag, Bookmark bookmark) {
  tag_ = tag;
  shift_ = static_cast<uint16_t>(shift_ + (posted_ - bookmark.next));
  oldest_ = advertised_ = due_ = posted_ = bookmark.next;
  wanted_ = bookmark.wanted;
}

std::optional<ReceiveLane::Meeting> ReceiveLane::Post(LandingHandle landing, bool needs_advert) {
  const Ordinal ordinal = landing->ordinal = posted_;
  ++posted_;
  if (wanted_ != 0) {
    --wanted_;
    needs_advert = true;
  }
  if (early_ == 0) {
    const MessageState before = window_.Insert(NumberOf(ordinal), std::move(landing)).before;
    Check(before == MessageState::kNotStarted, "a buffer's place in the window is free");
    ++buffers_;
    if (needs_advert) due_ = posted_;
    return std::nullopt;
  }
  --early_;
  if (ordinal == oldest_) MoveOldest(posted_);
  auto parcel = window_.Complete(NumberOf(ordinal)).returned;
  if (!parcel) DieOfBrokenInvariant("an early message is in the window", std::source_location::current());
  return Meeting{std::move(landing), std::get<ParcelHandle>(*std::move(parcel))};
}

Landing* ReceiveLane::Find(Ordinal ordinal) {
  const auto resident = window_.Retrieve(NumberOf(ordinal)).resident;
  Landing* const* landing = resident ? std::get_if<Landing*>(&*resident) : nullptr;
  return landing != nullptr ? *landing : nullptr;
}

ReceiveLane::LandingHandle ReceiveLane::Remove(Landing& landing, size_t message_size) {
  --buffers_;
  if (landing.advertised) --in_hand_;
  long_messages_ = message_size >= kLongMessage;
  if (buffers_ == 0) {
    MoveOldest(posted_);
  } else if (landing.ordinal == oldest_) {
    MoveOldest(oldest_ + 1);
  }
  auto removed = window_.Complete(NumberOf(landing.ordinal)).returned;
  if (!removed) DieOfBrokenInvariant("a buffer is in the window", std::source_location::current());
  return std::get<LandingHandle>(*std::move(removed));
}

void ReceiveLane::Keep(ParcelHandle parcel) {
  const MessageState before = window_.Insert(NumberOf(next_early()), std::move(parcel)).before;
  Check(before == MessageState::kNotStarted, "an early message's place in the window is free");
  ++early_;
}

size_t ReceiveLane::DropEarly() {
  const size_t dropped = early_;
  for (; early_ != 0; --early_, ++posted_) std::ignore = window_.Complete(NumberOf(posted_));
  if (buffers_ == 0) MoveOldest(posted_);
  return dropped;
}

void ReceiveLane::OnWant(Ordinal until) {
  wanted_ = static_cast<uint16_t>(std::max<int>(until - posted_, wanted_));
  due_ = posted_;
}

Landing* ReceiveLane::NextToAdvertise() {
  while (owes_adverts()) {
    Landing* landing = Find(advertised_);
    ++advertised_;
    if (landing == nullptr) continue;
    landing->advertised = true;
    ++in_hand_;
    return landing;
  }
  return nullptr;
}

void ReceiveLane::SkipFilled() {
  while (oldest_ != posted_ && Find(oldest_) == nullptr) MoveOldest(oldest_ + 1);
}

// Keeps the runs in order, and so within the range in which ordinals can be compared.
void ReceiveLane::MoveOldest(Ordinal oldest) {
  oldest_ = oldest;
  if (advertised_ - oldest < 0) advertised_ = oldest;
  if (due_ - oldest < 0) due_ = oldest;
}

}  // namespace weft::rdma
