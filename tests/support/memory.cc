#include "tests/support/memory.h"

#include "core/file_descriptor.h"
#include "tests/cuda/control.h"
#include "tests/support/process.h"

namespace weft::test {
namespace {

// NCCL registers GPU memory by pointer where the plugin does not offer dma-buf.
Memory SupportedKind(Memory memory) {
  return memory == Memory::kDmaBuf && EnvEquals("SIM_PERSONALITY", "cxi") ? Memory::kGpu : memory;
}

}  // namespace

MemoryBuffer::MemoryBuffer(size_t size, Memory memory, int gpu) : memory_(SupportedKind(memory)) {
  if (memory == Memory::kHost) {
    Map(size);
  } else {
    const std::span<std::byte> own = cuda::Driver().Allocate(size, gpu);
    SetMemory(own.data(), cuda::Driver().HostViewOf(own));
  }
}

MemoryBuffer::~MemoryBuffer() {
  if (memory_ != Memory::kHost) cuda::Driver().Free(address());
}

nccl::Result MemoryBuffer::Register(driver::Plugin& plugin, void* comm, size_t offset, size_t size,
                                    void** handle) const {
  if (memory_ != Memory::kDmaBuf) {
    return plugin.Register(comm, address() + offset, size,
                           memory_ == Memory::kHost ? nccl::kPtrHost : nccl::kPtrCuda, handle);
  }
  const FileDescriptor dma_buf(cuda::Driver().ExportDmaBuf(address()));
  const size_t first_page = offset - offset % MappedPages::PageSize();
  return plugin.RegisterDmaBuf(comm, address() + offset, size, first_page, dma_buf.get(), handle);
}

}  // namespace weft::test
