#pragma once

#include "cli/check/harness/block.h"

namespace weft::test {

// Where a buffer lies, and how it is registered. On cxi, kDmaBuf stands for kGpu.
enum class Memory { kHost, kGpu, kDmaBuf };

// Zeroed pages of the host, or of the stand-in CUDA driver, which a rank must have found at its
// init.
class Block final : public check::Block {
 public:
  Block(size_t size, Memory memory, int gpu = 0);
  ~Block() override;

  Memory memory() const { return memory_; }

  // A dma-buf's descriptor is closed on return, as NCCL does.
  nccl::Result Register(driver::Plugin& plugin, void* comm, size_t offset, size_t size,
                        void** handle) const override;
  using check::Block::Register;

 private:
  const Memory memory_;
};

}  // namespace weft::test
