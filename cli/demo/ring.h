#pragma once

#include <cstdint>
#include <span>

#include "cli/driver/comm_driver.h"

namespace weft::demo {

// One rank of NCCL's ring all-reduce, on the CPU: a reduce-scatter and then an all-gather. Each
// step is split into slices, which are received into a ring of staging slots.
class Ring {
 public:
  // NCCL's default for its Simple protocol.
  static constexpr size_t kSliceBytes = size_t{512} << 10;
  static constexpr size_t kStagingBytes = driver::ProxyLoop::kDepth * kSliceBytes;

  // `staging` must be registered with `from_previous`, and the values to reduce with `to_next`.
  Ring(size_t rank, size_t ranks, driver::CommDriver& to_next, driver::CommDriver& from_previous,
       std::span<std::byte> staging)
      : rank_(rank),
        ranks_(ranks),
        to_next_(to_next),
        from_previous_(from_previous),
        staging_(staging) {}

  // Replaces each value by its sum over all ranks.
  absl::Status AllReduce(std::span<uint32_t> values);

 private:
  absl::Status Step(std::span<uint32_t> outgoing, std::span<uint32_t> incoming, bool add);
  // Adds or copies a received message of `size` bytes to `slice`.
  absl::Status Consume(uint64_t message, size_t size, std::span<uint32_t> slice, bool add) const;
  std::span<std::byte> SlotOf(uint64_t message) const;

  const size_t rank_;
  const size_t ranks_;
  driver::CommDriver& to_next_;
  driver::CommDriver& from_previous_;
  const std::span<std::byte> staging_;
};

}  // namespace weft::demo
