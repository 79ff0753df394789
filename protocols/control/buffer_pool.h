#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace weft::control {

// Packet buffers shared by a worker's reliable channels. A channel holds buffers only while it has
// packets queued, so an idle peer costs no memory and a busy one does not allocate. Not
// thread-safe.
class BufferPool {
 public:
  using Buffer = std::vector<std::byte>;

  // The buffer's size and contents are arbitrary.
  Buffer Acquire() {
    if (free_.empty()) return {};
    Buffer buffer = std::move(free_.back());
    free_.pop_back();
    return buffer;
  }

  void Release(Buffer buffer) {
    if (free_.size() < kMaxFreeBuffers) free_.push_back(std::move(buffer));
  }

 private:
  static constexpr size_t kMaxFreeBuffers = 256;

  std::vector<Buffer> free_;
};

}  // namespace weft::control
