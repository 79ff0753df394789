#include "tests/support/memory.h"

#include "core/file_descriptor.h"
#include "tests/cuda/control.h"
#include "tests/support/process.h"

namespace weft::test {
namespace {

// NCCL registers GPU memory by pointer where the plugin does not offer dma-buf.
Memory AsOffered(Memory memory) {
  return memory == Memory::kDmaBuf && IsSetTo("SIM_PERSONALITY", "cxi") ? Memory::kGpu : memory;
}

}  // namespace

Block::Block(size_t size, Memory memory, int gpu) : memory_(AsOffered(memory)) {
  if (memory == Memory::kHost) {
    Map(size);
  } else {
    const std::span<std::byte> own = cuda::Driver().Allocate(size, gpu);
    Borrow(own.data(), cuda::Driver().TwinOf(own));
  }
}

Block::~Block() {
  if (memory_ != Memory::kHost) cuda::Driver().Free(address());
}

nccl::Result Block::Register(driver::Plugin& plugin, void* comm, size_t offset, size_t size,
                             void** handle) const {
  if (memory_ != Memory::kDmaBuf) {
    return plugin.Register(comm, address() + offset, size,
                           memory_ == Memory::kHost ? nccl::kHostMemory : nccl::kCudaMemory,
                           handle);
  }
  const FileDescriptor dma_buf(cuda::Driver().Export(address()));
  const size_t first_page = offset - offset % Pages::PageSize();
  return plugin.RegisterDmaBuf(comm, address() + offset, size, first_page, dma_buf.get(), handle);
}

}  // namespace weft::test
