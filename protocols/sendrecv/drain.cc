#include "protocols/sendrecv/drain.h"

#include <algorithm>

namespace weft::sendrecv {

void Drain::Expect(uint32_t sequence, uint32_t size) {
  cancelled_.insert(std::ranges::upper_bound(cancelled_, sequence, link::Precedes), sequence);
  beyond_credit_ = true;
  largest_cancelled_ = std::max(largest_cancelled_, size);
}

bool Drain::Advance(std::optional<uint32_t> end) {
  const uint32_t next = cancelled_.empty() ? next_unposted_ : cancelled_.front();
  const bool all_here = end && !link::Precedes(next, *end);
  const bool lost = stream_.peer().loss.has_value();
  if (state_ == State::kIdle) {
    if (all_here) return true;
    // Receives that were reported and then cancelled let the sender exceed its credits. Its close
    // record may be stuck behind those messages, since tcp reads on only while a receive stays
    // posted. Otherwise, wait until the close record shows whether any message is left.
    if (end || lost || beyond_credit_) Post(next);
  }
  // Whatever a lost peer did send has matched by now, so the receive can be cancelled.
  if (state_ == State::kPosted && (all_here || lost || awaited_ != next)) {
    state_ = State::kAskedToCancel;
    workspace_.endpoint.Cancel(*this);
  }
  return state_ == State::kGivenUp;
}

void Drain::Post(uint32_t sequence) {
  if (bin_ == nullptr) {
    auto bin = workspace_.BinFor(largest_cancelled_);
    if (!bin.ok()) return stream_.Schedule();
    bin_ = *std::move(bin);
  }
  const fabric::PostResult result =
      workspace_.endpoint.ReceiveTagged(bin_->buffer(), stream_.TagOf(sequence), *this);
  if (result.busy()) return stream_.Schedule();
  awaited_ = sequence;
  state_ = result.posted() ? State::kPosted : State::kGivenUp;
}

void Drain::OnCompletion(fabric::Operation& operation, size_t,
                         const fabric::OperationError* error) {
  auto& drain = static_cast<Drain&>(operation);
  if (error == nullptr) {
    drain.Forget(drain.awaited_);
    if (drain.awaited_ == drain.next_unposted_) ++drain.next_unposted_;
  }
  const bool moved_on = drain.state_ == State::kAskedToCancel && !drain.stream_.peer().loss;
  drain.state_ = error == nullptr || moved_on ? State::kIdle : State::kGivenUp;
  drain.stream_.Schedule();
}

}  // namespace weft::sendrecv
