#pragma once

#include <vector>

#include "tests/nccl/kernels/connection.h"

namespace weft::nccl_rig {

// One step over a range of the user's buffers: the sources named in `flags` are summed as 32-bit
// integers, and the sum goes to the destinations named there.
struct Transfer {
  enum Flags : unsigned {
    kFromInput = 1,
    kFromPeers = 2,
    kToOutput = 4,
    kToPeers = 8,
  };

  bool Has(Flags flag) const { return (flags & flag) != 0; }

  unsigned flags;
  size_t offset;
  size_t size;
};

// Runs transfers in order over a fixed set of connections, as one group of GPU threads would.
class Task {
 public:
  struct Plan {
    // GPU addresses.
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
    std::vector<Connection> sources;
    std::vector<Connection> targets;
    std::vector<Transfer> transfers;
  };

  Task(CudaMemory& memory, Plan plan) : memory_(memory), plan_(std::move(plan)) {}

  // Advances as far as possible without blocking. Returns true if it made progress.
  bool Poll();
  bool done() const { return done_; }

 private:
  bool TryTransfer(const Transfer& transfer);
  // Sums the transfer's sources into `sum_`. Returns false if a peer's message has not arrived.
  bool TryReduce(const Transfer& transfer);

  CudaMemory& memory_;
  Plan plan_;
  bool begun_ = false;
  bool done_ = false;
  size_t next_ = 0;
  std::vector<std::byte> sum_;
  std::vector<std::byte> addend_;
};

}  // namespace weft::nccl_rig
