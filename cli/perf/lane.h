#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cli/driver/rank.h"
#include "core/pages.h"

namespace weft::perf {

// A pipe with a buffer for each message in flight. Messages carry their number, which is checked.
class Lane {
 public:
  static absl::StatusOr<Lane> Create(std::unique_ptr<driver::Pipe> pipe, bool sending, size_t size);

  void* comm() const { return pipe_->comm(); }
  void Order(uint64_t messages) { ordered_ += messages; }
  bool finished() const { return pipe_->completed() == ordered_; }
  bool can_post() const { return pipe_->posted() != ordered_ && pipe_->has_room(); }

  // One visit of NCCL's proxy: posts if there is room, and otherwise tests the oldest request.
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

// The receiving lanes come first.
absl::StatusOr<std::vector<Lane>> LanesOf(absl::StatusOr<driver::Rank::Connections> connections,
                                          size_t size);
// Both ends of new comms from `rank` to itself.
absl::StatusOr<std::vector<Lane>> LanesToSelf(driver::Rank& rank, size_t comms, size_t size);

// Visits the lanes in turn, until each has carried that many more.
absl::Status Flow(std::vector<Lane>& lanes, uint64_t messages_per_lane);

}  // namespace weft::perf
