#include "tests/nccl/kernels/task.h"

#include <algorithm>
#include <utility>

namespace weft::nccl_rig {
namespace {

void AddTo(std::span<std::byte> sum, const std::byte* addend) {
  for (size_t at = 0; at < sum.size(); at += sizeof(uint32_t)) {
    const uint32_t value = ReadField<uint32_t>(sum.data(), at) + ReadField<uint32_t>(addend, at);
    std::memcpy(&sum[at], &value, sizeof(value));
  }
}

}  // namespace

bool Task::Poll() {
  if (done_) return false;
  // Begins at the first poll, because the previous task may have used the same connections.
  if (!std::exchange(begun_, true)) {
    for (Connection& source : plan_.sources) source.BeginReceiving();
    for (Connection& target : plan_.targets) target.BeginSending();
  }
  const size_t first = next_;
  while (next_ < plan_.transfers.size() && TryTransfer(plan_.transfers[next_])) ++next_;
  done_ = next_ == plan_.transfers.size() &&
          std::ranges::all_of(plan_.targets, &Connection::HasDrained);
  return done_ || next_ != first;
}

bool Task::TryTransfer(const Transfer& transfer) {
  const bool sends = transfer.Has(Transfer::kToPeers);
  const bool receives = transfer.Has(Transfer::kFromPeers);
  if (sends && !std::ranges::all_of(plan_.targets, &Connection::HasRoom)) return false;
  if (!TryReduce(transfer)) return false;

  // On a zero-copy connection, the NIC reads the partial sum from the output buffer.
  const bool forwards_in_place =
      sends && receives && std::ranges::any_of(plan_.targets, &Connection::zero_copy);
  if (transfer.Has(Transfer::kToOutput) || forwards_in_place) {
    std::ranges::copy(sum_, memory_.HostView(plan_.output + transfer.offset));
  }
  if (receives) std::ranges::for_each(plan_.sources, &Connection::Pop);
  if (sends) {
    for (Connection& target : plan_.targets) target.Push(sum_);
  }
  return true;
}

bool Task::TryReduce(const Transfer& transfer) {
  sum_.resize(transfer.size);
  bool has_sum = false;
  if (transfer.Has(Transfer::kFromPeers)) {
    for (Connection& source : plan_.sources) {
      std::vector<std::byte>& message = has_sum ? addend_ : sum_;
      message.resize(transfer.size);
      if (!source.Peek(message, plan_.output + transfer.offset)) return false;
      if (std::exchange(has_sum, true)) AddTo(sum_, addend_.data());
    }
  }
  if (!transfer.Has(Transfer::kFromInput)) return true;
  const std::byte* input = memory_.HostView(plan_.input + transfer.offset);
  if (has_sum) {
    AddTo(sum_, input);
  } else {
    std::copy_n(input, sum_.size(), sum_.begin());
  }
  return true;
}

}  // namespace weft::nccl_rig
