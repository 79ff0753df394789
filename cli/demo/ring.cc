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
  const uint64_t first_sent = to_next_.posted();
  const uint64_t first_received = from_previous_.posted();
  while (to_next_.completed() - first_sent < SliceCount(outgoing) ||
         from_previous_.completed() - first_received < SliceCount(incoming)) {
    WEFT_ASSIGN_OR_RETURN(const bool received, AdvanceReceive(incoming, first_received, add));
    WEFT_ASSIGN_OR_RETURN(const bool sent, AdvanceSend(outgoing, first_sent));
    // There may be more ranks than cores.
    if (!received && !sent) sched_yield();
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Ring::AdvanceSend(std::span<uint32_t> outgoing, uint64_t first) {
  if (const uint64_t next = to_next_.posted() - first;
      next < SliceCount(outgoing) && to_next_.has_room()) {
    WEFT_ASSIGN_OR_RETURN(const bool posted,
                          to_next_.TryPost(std::as_writable_bytes(SliceOf(outgoing, next))));
    if (posted) return true;
  }
  if (to_next_.idle()) return false;
  WEFT_ASSIGN_OR_RETURN(const auto size, to_next_.TestOldest());
  return size.has_value();
}

absl::StatusOr<bool> Ring::AdvanceReceive(std::span<uint32_t> incoming, uint64_t first, bool add) {
  if (from_previous_.posted() - first < SliceCount(incoming) && from_previous_.has_room()) {
    WEFT_ASSIGN_OR_RETURN(const bool posted,
                          from_previous_.TryPost(SlotOf(from_previous_.posted())));
    if (posted) return true;
  }
  if (from_previous_.idle()) return false;
  const uint64_t message = from_previous_.completed();
  WEFT_ASSIGN_OR_RETURN(const auto size, from_previous_.TestOldest());
  if (!size) return false;

  const std::span<uint32_t> slice = SliceOf(incoming, message - first);
  if (*size != slice.size_bytes()) {
    return absl::DataLossError(
        absl::StrCat("received ", *size, " bytes where ", slice.size_bytes(), " were sent"));
  }
  const std::span staged(reinterpret_cast<const uint32_t*>(SlotOf(message).data()), slice.size());
  if (add) {
    std::ranges::transform(slice, staged, slice.begin(), std::plus());
  } else {
    std::ranges::copy(staged, slice.begin());
  }
  return true;
}

std::span<std::byte> Ring::SlotOf(uint64_t message) const {
  return staging_.subspan(message % driver::CommDriver::kDepth * kSliceBytes, kSliceBytes);
}

}  // namespace weft::demo
