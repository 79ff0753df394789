#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace weft::link {

// Byte buffers that a link's channels borrow only while they have something to hold, so that a
// quiet peer costs none and a busy one allocates nothing. Not thread-safe.
class BufferStock {
 public:
  using Buffer = std::vector<std::byte>;

  // Of any size, and with any contents.
  Buffer Take() {
    if (spares_.empty()) return {};
    Buffer buffer = std::move(spares_.back());
    spares_.pop_back();
    return buffer;
  }

  void Give(Buffer buffer) {
    if (spares_.size() < kMostSpares) spares_.push_back(std::move(buffer));
  }

 private:
  static constexpr size_t kMostSpares = 256;

  std::vector<Buffer> spares_;
};

}  // namespace weft::link
