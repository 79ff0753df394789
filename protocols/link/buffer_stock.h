#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace weft::link {

// Packet buffers shared by a worker's reliable channels. A channel holds buffers only while it has
// packets queued, so an idle peer costs no memory and a busy one does not allocate. Not
// thread-safe.
class BufferStock {
 public:
  using Buffer = std::vector<std::byte>;

  // The buffer's size and contents are arbitrary.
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
