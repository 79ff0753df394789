#include "protocols/rdma/receive_lane.h"

#include <algorithm>
#include <utility>

namespace weft::rdma {

void ReceiveLane::Resume(int tag, Bookmark bookmark) {
  tag_ = tag;
  shift_ = static_cast<uint16_t>(shift_ + (posted_ - bookmark.next));
  oldest_ = advertised_ = due_ = posted_ = bookmark.next;
  wanted_ = bookmark.wanted;
}

ReceiveLane::ParcelHandle ReceiveLane::TakeEarly() {
  auto parcel = window_.Take<ParcelHandle>(NumberOf(posted_));
  Advance();
  --early_;
  if (buffers_ == 0) MoveOldest(posted_);
  return parcel;
}

Landing* ReceiveLane::Find(Ordinal ordinal) {
  const auto resident = window_.Retrieve(NumberOf(ordinal)).resident;
  Landing* const* landing = resident ? std::get_if<Landing*>(&*resident) : nullptr;
  return landing != nullptr ? *landing : nullptr;
}

void ReceiveLane::Keep(ParcelHandle parcel) {
  Check(window_.Put(NumberOf(next_early()), std::move(parcel)), "an early message's place is free");
  ++early_;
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

}  // namespace weft::rdma
