#include "tests/support/memory.h"

#include <sys/mman.h>

#include "core/file_descriptor.h"
#include "tests/cuda/control.h"
#include "tests/support/must.h"

namespace weft::test {

Block::Block(size_t size, Memory memory, int gpu) : memory_(memory) {
  const bool on_host = memory == Memory::kHost;
  const std::span<std::byte> own =
      on_host ? pages_.emplace(Must(Pages::Map(size))).bytes() : cuda::Driver().Allocate(size, gpu);
  address_ = own.data();
  bytes_ = on_host ? own : cuda::Driver().TwinOf(own);
}

Block::~Block() {
  if (!pages_) cuda::Driver().Free(address_);
}

nccl::Result Block::Register(driver::Plugin& plugin, void* comm, size_t offset, size_t size,
                             void** handle) const {
  if (memory_ != Memory::kDmaBuf) {
    return plugin.Register(comm, address_ + offset, size,
                           pages_ ? nccl::kHostMemory : nccl::kCudaMemory, handle);
  }
  const FileDescriptor dma_buf(cuda::Driver().Export(address_));
  const size_t first_page = offset - offset % Pages::PageSize();
  return plugin.RegisterDmaBuf(comm, address_ + offset, size, first_page, dma_buf.get(), handle);
}

void Block::TakeAway() { mprotect(bytes_.data(), bytes_.size(), PROT_NONE); }

}  // namespace weft::test
