#pragma once

#include <set>
#include <span>
#include <string>

#include "core/lock.h"
#include "tests/nccl/cuda/memory.h"
#include "tests/nccl/kernels/layout.h"

namespace weft::nccl_rig {

// Emulates NCCL's GPU kernels on the CPU, for send, receive, and ring and tree all-reduce that sums
// 32-bit integers. Thread-safe.
class Kernels : NonMovable {
 public:
  // `functions` is NCCL's ncclDevFuncRowToId table.
  Kernels(const Layout& layout, std::span<const int> functions)
      : layout_(layout), functions_(functions) {}

  // Returns when the work is done, or NCCL has aborted it.
  void Run(std::span<const std::byte> arguments, CudaMemory& memory);

  // The algorithms and protocols that NCCL has chosen since the last call, such as "ring Simple",
  // "tree LL128" and "send LL".
  std::set<std::string> TakeAlgoProtos();

 private:
  const Layout layout_;
  const std::span<const int> functions_;

  Mutex mutex_;
  std::set<std::string> algo_protos_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::nccl_rig
