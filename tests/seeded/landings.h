#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "core/pinned.h"
#include "tests/sim/control.h"

namespace weft::seeded {

// Checks each RMA write as it lands. A GPU may be reading the buffer, so wrong bytes are an error
// even if they are overwritten later.
class Landings : Pinned {
 public:
  explicit Landings(bool damage_expected);
  ~Landings();

  // Allows writes of that pattern to `address`. `bytes` is the host view of the same memory.
  void Open(size_t flow, const std::byte* address, std::span<const std::byte> bytes,
            uint64_t content);
  // Returns how many bytes were written to the buffer, counting repeats.
  size_t Close(const std::byte* address);

  // The flow of the one write that may be corrupted, once that write has landed.
  std::optional<size_t> damaged_flow() const { return damaged_flow_; }
  // Empty if every write was valid.
  const std::string& offence() const { return offence_; }

 private:
  struct Buffer {
    size_t flow;
    std::span<const std::byte> bytes;
    uint64_t content;
    size_t written = 0;
  };

  // Returns what is wrong with the write, or null.
  const char* Judge(const sim::LandedWrite& write);

  const bool damage_expected_;
  std::map<uintptr_t, Buffer> open_;
  std::optional<size_t> damaged_flow_;
  std::string offence_;
};

}  // namespace weft::seeded
