#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cli/driver/rank.h"
#include "core/mapped_pages.h"

namespace weft::perf {

// A comm with a buffer for each message in flight. The receiver checks only each sequence
// number, since checking the whole payload would distort the timing.
class MessageRing {
 public:
  static absl::StatusOr<MessageRing> Create(std::unique_ptr<driver::CommDriver> comm, bool sending,
                                            size_t size);

  void* comm() const { return comm_->comm(); }
  void AddMessages(uint64_t messages) { comm_->AddMessages(messages); }
  bool finished() const { return comm_->loop().finished(); }
  bool can_post() const { return comm_->loop().can_post(); }

  // Runs one step of the proxy loop.
  absl::Status Progress();
  absl::Status Post() { return comm_->Post(PrepareBuffer(comm_->loop().posted())); }
  absl::Status Await();

 private:
  MessageRing(MappedPages slots, std::unique_ptr<driver::CommDriver> comm, bool sending,
              size_t size, size_t stride)
      : slots_(std::move(slots)),
        comm_(std::move(comm)),
        sending_(sending),
        size_(size),
        stride_(stride) {}

  std::span<std::byte> BufferOf(uint64_t message) const;
  std::span<std::byte> PrepareBuffer(uint64_t message);
  absl::Status Verify(uint64_t message, size_t size) const;

  MappedPages slots_;
  std::unique_ptr<driver::CommDriver> comm_;
  bool sending_;
  size_t size_;
  size_t stride_;
};

// The receiving rings come first.
absl::StatusOr<std::vector<MessageRing>> CreateRings(
    absl::StatusOr<driver::Rank::Connections> connections, size_t size);
// Opens comms from `rank` to itself, and returns rings for both ends.
absl::StatusOr<std::vector<MessageRing>> CreateLoopbackRings(driver::Rank& rank, size_t comms,
                                                             size_t size);

// Progresses the rings round-robin, until each has completed `messages_per_ring` more messages.
absl::Status RunRings(std::vector<MessageRing>& rings, uint64_t messages_per_ring);

}  // namespace weft::perf
