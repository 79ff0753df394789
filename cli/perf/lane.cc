#include "cli/perf/lane.h"

#include <algorithm>
#include <cstring>

#include "core/status.h"

namespace weft::perf {

using driver::Pipe;

absl::StatusOr<Lane> Lane::Create(std::unique_ptr<Pipe> pipe, bool sending, size_t size) {
  const size_t stride = std::max<size_t>(size, 64);
  WEFT_ASSIGN_OR_RETURN(Pages slots, Pages::Map(stride * Pipe::kDepth));
  // Untouched pages would all map to the kernel's zero page, making copies unrealistically fast.
  std::ranges::fill(slots.bytes(), std::byte{1});
  WEFT_RETURN_IF_ERROR(pipe->Register(slots.bytes()));
  return Lane(std::move(slots), std::move(pipe), sending, size, stride);
}

absl::Status Lane::Visit() {
  if (can_post()) {
    WEFT_ASSIGN_OR_RETURN(const bool posted, pipe_->TryPost(NextBuffer()));
    if (posted) return absl::OkStatus();
  }
  if (pipe_->idle()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const auto size, pipe_->TestOldest());
  return size ? Verify(*size) : absl::OkStatus();
}

absl::Status Lane::Await() {
  WEFT_ASSIGN_OR_RETURN(const size_t size, pipe_->AwaitOldest());
  return Verify(size);
}

std::span<std::byte> Lane::BufferOf(uint64_t message) const {
  return slots_.bytes().subspan(message % Pipe::kDepth * stride_, size_);
}

std::span<std::byte> Lane::NextBuffer() {
  const uint64_t message = pipe_->posted();
  if (sending_) std::memcpy(BufferOf(message).data(), &message, sizeof(message));
  return BufferOf(message);
}

absl::Status Lane::Verify(size_t size) const {
  const uint64_t message = pipe_->completed() - 1;
  if (sending_ || (size == size_ && std::memcmp(BufferOf(message).data(), &message,
                                                std::min(size_, sizeof(message))) == 0)) {
    return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat("message ", message, " has the wrong size or content"));
}

absl::StatusOr<std::vector<Lane>> LanesOf(absl::StatusOr<driver::Rank::Connections> connections,
                                          size_t size) {
  WEFT_RETURN_IF_ERROR(connections.status());
  std::vector<Lane> lanes;
  for (const bool sending : {false, true}) {
    for (auto& pipe : sending ? connections->sending : connections->receiving) {
      WEFT_ASSIGN_OR_RETURN(Lane lane, Lane::Create(std::move(pipe), sending, size));
      lanes.push_back(std::move(lane));
    }
  }
  return lanes;
}

absl::StatusOr<std::vector<Lane>> LanesToSelf(driver::Rank& rank, size_t comms, size_t size) {
  return LanesOf(rank.Connect(comms, [](std::vector<driver::Handle> ours) { return ours; }), size);
}

absl::Status Flow(std::vector<Lane>& lanes, uint64_t messages_per_lane) {
  for (Lane& lane : lanes) lane.Order(messages_per_lane);
  while (!std::ranges::all_of(lanes, &Lane::finished)) {
    for (Lane& lane : lanes) WEFT_RETURN_IF_ERROR(lane.Visit());
  }
  return absl::OkStatus();
}

}  // namespace weft::perf
