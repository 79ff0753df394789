#include "cli/demo/ring.h"

#include <sched.h>

#include <algorithm>
#include <functional>

#include "core/status.h"

namespace weft::demo {
namespace {

constexpr size_t kSliceValues = Ring::kSliceBytes / sizeof(uint32_t);

// An empty chunk still takes a message, as in NCCL.
uint64_t SliceCount(std::span<uint32_t> chunk) {
  return std::max<size_t>(1, (chunk.size() + kSliceValues - 1) / kSliceValues);
}

std::span<uint32_t> SliceOf(std::span<uint32_t> chunk, uint64_t slice) {
  const std::span<uint32_t> rest = chunk.subspan(slice * kSliceValues);
  return rest.first(std::min(rest.size(), kSliceValues));
}

}  // namespace

absl::Status Ring::AllReduce(std::span<uint32_t> values) {
  const auto chunk_behind = [&](size_t distance) {
    const size_t chunk = (rank_ + 2 * ranks_ - distance) % ranks_;
    const size_t begin = values.size() * chunk / ranks_;
    return values.subspan(begin, values.size() * (chunk + 1) / ranks_ - begin);
  };
  for (size_t step = 0; step < 2 * (ranks_ - 1); ++step) {
    WEFT_RETURN_IF_ERROR(Step(chunk_behind(step), chunk_behind(step + 1), step < ranks_ - 1));
  }
  return absl::OkStatus();
}

absl::Status Ring::Step(std::span<uint32_t> outgoing, std::span<uint32_t> incoming, bool add) {
  const uint64_t first_sent = to_next_.loop().posted();
  const uint64_t first_received = from_previous_.loop().posted();
  const auto slice_to_send = [&](uint64_t message) {
    return std::as_writable_bytes(SliceOf(outgoing, message - first_sent));
  };
  const auto on_sent = [](uint64_t, size_t) { return absl::OkStatus(); };
  const auto slot_of = [this](uint64_t message) { return SlotOf(message); };
  const auto on_received = [&](uint64_t message, size_t size) {
    return Consume(message, size, SliceOf(incoming, message - first_received), add);
  };
  to_next_.AddMessages(SliceCount(outgoing));
  from_previous_.AddMessages(SliceCount(incoming));
  while (!to_next_.loop().finished() || !from_previous_.loop().finished()) {
    WEFT_ASSIGN_OR_RETURN(const bool received, from_previous_.Step(slot_of, on_received));
    WEFT_ASSIGN_OR_RETURN(const bool sent, to_next_.Step(slice_to_send, on_sent));
    // There may be more ranks than cores.
    if (!received && !sent) sched_yield();
  }
  return absl::OkStatus();
}

absl::Status Ring::Consume(uint64_t message, size_t size, std::span<uint32_t> slice,
                           bool add) const {
  if (size != slice.size_bytes()) {
    return absl::DataLossError(
        absl::StrCat("received ", size, " bytes where ", slice.size_bytes(), " were sent"));
  }
  const std::span staged(reinterpret_cast<const uint32_t*>(SlotOf(message).data()), slice.size());
  if (add) {
    std::ranges::transform(slice, staged, slice.begin(), std::plus());
  } else {
    std::ranges::copy(staged, slice.begin());
  }
  return absl::OkStatus();
}

std::span<std::byte> Ring::SlotOf(uint64_t message) const {
  return staging_.subspan(message % driver::ProxyLoop::kDepth * kSliceBytes, kSliceBytes);
}

}  // namespace weft::demo
