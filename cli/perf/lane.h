#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cli/driver/rank.h"
#include "core/pages.h"

namespace weft::perf {

// A comm with a buffer for each message in flight. The receiver checks each sequence number.
class Lane {
 public:
  static absl::StatusOr<Lane> Create(std::unique_ptr<driver::Pipe> pipe, bool sending, size_t size);

  void* comm() const { return pipe_->comm(); }
  void Order(uint64_t messages) { ordered_ += messages; }
  bool finished() const { return pipe_->completed() == ordered_; }
  bool can_post() const { return pipe_->posted() != ordered_ && pipe_->has_room(); }

  // One step of NCCL's proxy: posts if there is room, and otherwise tests the oldest request.
  absl::Status Visit();
  absl::Status Post() { return pipe_->Post(NextBuffer()); }
  absl::Status Await();

 private:
  Lane(Pages slots, std::unique_ptr<driver::Pipe> pipe, bool sending, size_t size, size_t stride)
      : slots_(std::move(slots)),
        pipe_(std::move(pipe)),
        sending_(sending),
        size_(size),
        stride_(stride) {}

  std::span<std::byte> BufferOf(uint64_t message) const;
  std::span<std::byte> NextBuffer();
  absl::Status Verify(size_t size) const;

  Pages slots_;
  std::unique_ptr<driver::Pipe> pipe_;
  bool sending_;
  size_t size_;
  size_t stride_;
  uint64_t ordered_ = 0;
};

// The receiving rings come first.
absl::StatusOr<std::vector<Lane>> LanesOf(absl::StatusOr<driver::Rank::Connections> connections,
                                          size_t size);
// Opens comms from `rank` to itself, and returns rings for both ends.
absl::StatusOr<std::vector<Lane>> LanesToSelf(driver::Rank& rank, size_t comms, size_t size);

// Progresses the rings round-robin, until each has completed `messages_per_ring` more messages.
absl::Status Flow(std::vector<Lane>& lanes, uint64_t messages_per_lane);

}  // namespace weft::perf
