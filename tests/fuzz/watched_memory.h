#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/pinned.h"
#include "tests/fuzz/input.h"

namespace weft::fuzz {

// A caller's buffers with guard bytes between them, and a copy of what all of that should hold.
// No byte is handed out twice, so a late write to an old buffer shows.
class WatchedMemory : Pinned {
 public:
  using Buffer = std::span<std::byte>;

  WatchedMemory();

  Buffer all() { return bytes_; }
  bool HasRoomFor(size_t buffers) const;
  Buffer TakeFilled(std::span<const std::byte> content);
  // It may change until it is sealed.
  Buffer TakeOpen(size_t size);
  // Only the first `written` bytes may have changed, and none may from now on.
  void Seal(Buffer buffer, size_t written);
  void SealAll();

  void CheckUntouched() const;

 private:
  Buffer Take(size_t size);
  size_t OffsetOf(Buffer buffer) const {
    return static_cast<size_t>(buffer.data() - bytes_.data());
  }
  void Remember(Buffer buffer);

  Bytes bytes_;
  Bytes expected_;
  size_t used_;
  // In order of address.
  std::vector<Buffer> open_;
};

}  // namespace weft::fuzz
