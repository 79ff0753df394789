#pragma once

#include "cli/check/harness/test_buffer.h"

namespace weft::test {

// The kind of a buffer's memory, and how it is registered. On cxi, kDmaBuf falls back to kGpu.
enum class Memory { kHost, kGpu, kDmaBuf };

// Zeroed host pages, or GPU pages of the fake CUDA driver, which must be loaded before init.
class MemoryBuffer final : public check::TestBuffer {
 public:
  MemoryBuffer(size_t size, Memory memory, int gpu = 0);
  ~MemoryBuffer() override;

  Memory memory() const { return memory_; }

  // A dma-buf's descriptor is closed on return, as NCCL does.
  nccl::Result Register(driver::Plugin& plugin, void* comm, size_t offset, size_t size,
                        void** handle) const override;
  using check::TestBuffer::Register;

 private:
  const Memory memory_;
};

}  // namespace weft::test
