#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/pinned.h"
#include "tests/fuzz/input.h"

namespace weft::fuzz {

// User buffers with guard bytes between them, and a copy of their expected contents. No byte is
// allocated twice, so a late write to an old buffer is detected.
class WatchedMemory : Pinned {
 public:
  using Buffer = std::span<std::byte>;

  enum class Place { kHost, kGpu };

  explicit WatchedMemory(Place place);
  ~WatchedMemory();

  // Buffers have the addresses that the worker sees. For GPU memory, the CPU must not touch those.
  Buffer all() const { return addresses_; }
  bool Holds(Buffer buffer) const { return OffsetOf(buffer) < addresses_.size(); }
  Buffer Readable(Buffer buffer) const { return bytes_.subspan(OffsetOf(buffer), buffer.size()); }
  bool HasRoomFor(size_t buffers) const;
  Buffer TakeFilled(std::span<const std::byte> content);
  // The buffer's contents may change until it is sealed.
  Buffer TakeOpen(size_t size);
  // Only the first `written` bytes may have changed, and none may from now on.
  void Seal(Buffer buffer, size_t written);
  void SealAll();

  void CheckUntouched() const;

 private:
  Buffer Take(size_t size);
  size_t OffsetOf(Buffer buffer) const {
    return reinterpret_cast<uintptr_t>(buffer.data()) -
           reinterpret_cast<uintptr_t>(addresses_.data());
  }
  void Remember(Buffer buffer);

  // Empty for GPU memory.
  Bytes on_host_;
  const Buffer addresses_;
  const Buffer bytes_;
  Bytes expected_;
  size_t used_;
  // Sorted by address.
  std::vector<Buffer> open_;
};

}  // namespace weft::fuzz
