#pragma once

#include <optional>
#include <span>

#include "cli/driver/plugin.h"
#include "core/pages.h"

namespace weft::test {

// Where a buffer lies, and how it is registered.
enum class Memory { kHost, kGpu, kDmaBuf };

// Zeroed pages of the host, or of the stand-in CUDA driver, which a rank must have found at its
// init.
class Block : Pinned {
 public:
  Block(size_t size, Memory memory, int gpu = 0);
  ~Block();

  Memory memory() const { return memory_; }
  // What the plugin is given, and where the test reads and writes that.
  std::byte* address() const { return address_; }
  std::span<std::byte> bytes() const { return bytes_; }

  // A dma-buf's descriptor is closed on return, as NCCL does.
  nccl::Result Register(driver::Plugin& plugin, void* comm, size_t offset, size_t size,
                        void** handle) const;
  nccl::Result Register(driver::Plugin& plugin, void* comm, void** handle) const {
    return Register(plugin, comm, 0, bytes_.size(), handle);
  }
  // Any later access faults, even a NIC's.
  void TakeAway();

 private:
  const Memory memory_;
  std::optional<Pages> pages_;
  std::byte* address_;
  std::span<std::byte> bytes_;
};

}  // namespace weft::test
