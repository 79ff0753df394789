#pragma once

#include <vector>

#include "tests/nccl/kernels/connection.h"

namespace weft::nccl_rig {

// What happens to one message's worth of the caller's buffers: the inputs that it names are added
// up as 32-bit integers, and the sum goes to the outputs that it names.
struct Transfer {
  enum Ends : unsigned {
    kFromInput = 1,
    kFromPeers = 2,
    kToOutput = 4,
    kToPeers = 8,
  };

  bool Has(Ends end) const { return (ends & end) != 0; }

  unsigned ends;
  size_t offset;
  size_t size;
};

// Transfers in order over a fixed set of connections: what one group of a GPU's threads would do.
class Task {
 public:
  struct Plan {
    // The GPU's addresses.
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
    std::vector<Connection> sources;
    std::vector<Connection> targets;
    std::vector<Transfer> transfers;
  };

  Task(Memory& memory, Plan plan) : memory_(memory), plan_(std::move(plan)) {}

  // Does all that needs no waiting, and says whether there was any.
  bool Poll();
  bool done() const { return done_; }

 private:
  bool Try(const Transfer& transfer);
  // Leaves the sum in `sum_`.
  bool Gather(const Transfer& transfer);

  Memory& memory_;
  Plan plan_;
  bool begun_ = false;
  bool done_ = false;
  size_t next_ = 0;
  std::vector<std::byte> sum_;
  std::vector<std::byte> addend_;
};

}  // namespace weft::nccl_rig
