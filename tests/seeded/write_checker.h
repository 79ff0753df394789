#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "core/non_movable.h"
#include "tests/sim/control.h"

namespace weft::seeded {

// Checks each RMA write as it lands. A GPU may be reading the buffer, so wrong bytes are an error
// even if they are overwritten later.
class WriteChecker : NonMovable {
 public:
  explicit WriteChecker(bool corruption_expected);
  ~WriteChecker();

  // Allows writes of that pattern to `address`. `bytes` is the host view of the same memory.
  void AddBuffer(size_t flow, const std::byte* address, std::span<const std::byte> bytes,
                 uint64_t pattern_id);
  // Returns how many bytes were written to the buffer, counting repeats.
  size_t RemoveBuffer(const std::byte* address);

  // The flow of the one write that may be corrupted, once that write has landed.
  std::optional<size_t> corrupted_flow() const { return corrupted_flow_; }
  // Empty if every write was valid.
  const std::string& first_violation() const { return first_violation_; }

 private:
  struct Buffer {
    size_t flow;
    std::span<const std::byte> bytes;
    uint64_t pattern_id;
    size_t written = 0;
  };

  // Returns what is wrong with the write, or null.
  const char* CheckWrite(const sim::LandedWrite& write);

  const bool corruption_expected_;
  std::map<uintptr_t, Buffer> buffers_;
  std::optional<size_t> corrupted_flow_;
  std::string first_violation_;
};

}  // namespace weft::seeded
