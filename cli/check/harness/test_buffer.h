#pragma once

#include <sys/mman.h>

#include <optional>
#include <span>

#include "cli/check/harness/failure_handler.h"
#include "core/mapped_pages.h"

namespace weft::check {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

// A zeroed message buffer. It is in host memory unless a subclass supplies other memory.
class TestBuffer : NonMovable {
 public:
  explicit TestBuffer(size_t size) { Map(size); }
  virtual ~TestBuffer() = default;

  // address() is passed to the plugin. bytes() is the CPU's view of the same memory.
  std::byte* address() const { return address_; }
  std::span<std::byte> bytes() const { return bytes_; }

  virtual Result Register(Plugin& plugin, void* comm, size_t offset, size_t size,
                          void** handle) const {
    return plugin.Register(comm, address_ + offset, size, nccl::kPtrHost, handle);
  }
  Result Register(Plugin& plugin, void* comm, void** handle) const {
    return Register(plugin, comm, 0, bytes_.size(), handle);
  }
  // Any later access faults.
  void RevokeAccess() { mprotect(bytes_.data(), bytes_.size(), PROT_NONE); }

 protected:
  TestBuffer() = default;

  void Map(size_t size) {
    const std::span<std::byte> mapped = pages_.emplace(RequireOk(MappedPages::Map(size))).bytes();
    SetMemory(mapped.data(), mapped);
  }
  void SetMemory(std::byte* address, std::span<std::byte> bytes) {
    address_ = address;
    bytes_ = bytes;
  }

 private:
  std::optional<MappedPages> pages_;
  std::byte* address_ = nullptr;
  std::span<std::byte> bytes_;
};

}  // namespace weft::check
