#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/non_movable.h"
#include "tests/fuzz/input.h"

namespace weft::fuzz {

// User buffers with guard bytes between them, and a copy of their expected contents. No byte is
// allocated twice, so a late write to an old buffer is detected.
class GuardedMemory : NonMovable {
 public:
  using Buffer = std::span<std::byte>;

  enum class Location { kHost, kGpu };

  explicit GuardedMemory(Location location);
  ~GuardedMemory();

  // Buffers have the addresses that the worker sees. For GPU memory, the CPU must not touch those.
  Buffer all() const { return addresses_; }
  bool Contains(Buffer buffer) const { return OffsetOf(buffer) < addresses_.size(); }
  Buffer Readable(Buffer buffer) const { return bytes_.subspan(OffsetOf(buffer), buffer.size()); }
  bool HasRoomFor(size_t buffers) const;
  Buffer AllocFilled(std::span<const std::byte> content);
  // The buffer's contents may change until it is sealed.
  Buffer AllocWritable(size_t size);
  // Only the first `written` bytes may have changed, and none may from now on.
  void Seal(Buffer buffer, size_t written);
  void SealAll();

  void CheckUntouched() const;

 private:
  Buffer Alloc(size_t size);
  size_t OffsetOf(Buffer buffer) const {
    return reinterpret_cast<uintptr_t>(buffer.data()) -
           reinterpret_cast<uintptr_t>(addresses_.data());
  }
  void UpdateExpected(Buffer buffer);

  // Empty for GPU memory.
  Bytes on_host_;
  const Buffer addresses_;
  const Buffer bytes_;
  Bytes expected_;
  size_t used_;
  // Sorted by address.
  std::vector<Buffer> writable_;
};

}  // namespace weft::fuzz
