#include "protocols/sendrecv/unexpected_drain.h"

#include <algorithm>

namespace weft::sendrecv {

void UnexpectedDrain::AddCancelled(MsgSeq sequence, uint32_t size) {
  cancelled_.insert(std::ranges::upper_bound(cancelled_, sequence), sequence);
  may_exceed_credit_ = true;
  max_cancelled_size_ = std::max(max_cancelled_size_, size);
}

bool UnexpectedDrain::Progress(std::optional<MsgSeq> final_count) {
  const MsgSeq next = cancelled_.empty() ? next_unposted_ : cancelled_.front();
  const bool all_arrived = final_count && next >= *final_count;
  const bool lost = comm_.peer().failure().has_value();
  if (state_ == State::kIdle) {
    if (all_arrived) return true;
    // Receives that were reported and then cancelled let the sender exceed its credits. Its close
    // record may be stuck behind those messages, since tcp reads on only while a receive stays
    // posted. Otherwise, wait until the close record shows whether any message is left.
    if (final_count || lost || may_exceed_credit_) Post(next);
  }
  // Whatever a lost peer did send has matched by now, so the receive can be cancelled.
  if (state_ == State::kPosted && (all_arrived || lost || posted_sequence_ != next)) {
    state_ = State::kCancelling;
    shared_.endpoint.Cancel(*this);
  }
  return state_ == State::kStopped;
}

void UnexpectedDrain::Post(MsgSeq sequence) {
  if (discard_ == nullptr) {
    auto discard = shared_.GetDiscardBuffer(max_cancelled_size_);
    if (!discard.ok()) return comm_.Schedule();
    discard_ = *std::move(discard);
  }
  const fabric::PostResult result =
      shared_.endpoint.ReceiveTagged(discard_->buffer(), comm_.TagOf(sequence), *this);
  if (result.busy()) return comm_.Schedule();
  posted_sequence_ = sequence;
  state_ = result.posted() ? State::kPosted : State::kStopped;
}

void UnexpectedDrain::OnCompletion(fabric::OpContext& context, size_t,
                                   const fabric::OpError* error) {
  auto& drain = static_cast<UnexpectedDrain&>(context);
  if (error == nullptr) {
    drain.RemoveCancelled(drain.posted_sequence_);
    if (drain.posted_sequence_ == drain.next_unposted_) ++drain.next_unposted_;
  }
  const bool repost = drain.state_ == State::kCancelling && !drain.comm_.peer().failure();
  drain.state_ = error == nullptr || repost ? State::kIdle : State::kStopped;
  drain.comm_.Schedule();
}

}  // namespace weft::sendrecv
