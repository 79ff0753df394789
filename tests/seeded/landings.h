#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "core/pinned.h"
#include "tests/sim/control.h"

namespace weft::seeded {

// Checks each write as it lands: a GPU may be reading the buffer, so even bytes that are put right
// afterwards are wrong.
class Landings : Pinned {
 public:
  explicit Landings(bool damage_expected);
  ~Landings();

  // From now on that message may be written to `address`, which the CPU sees as `bytes`.
  void Open(size_t flow, const std::byte* address, std::span<const std::byte> bytes,
            uint64_t content);
  // Gives how many bytes were written to it, counting repeats.
  size_t Close(const std::byte* address);

  // That of the one write that may be damaged, once it has landed.
  std::optional<size_t> damaged_flow() const { return damaged_flow_; }
  // The first, or nothing.
  const std::string& offence() const { return offence_; }

 private:
  struct Buffer {
    size_t flow;
    std::span<const std::byte> bytes;
    uint64_t content;
    size_t written = 0;
  };

  // Null if there is nothing wrong with it.
  const char* Judge(const sim::LandedWrite& write);

  const bool damage_expected_;
  std::map<uintptr_t, Buffer> open_;
  std::optional<size_t> damaged_flow_;
  std::string offence_;
};

}  // namespace weft::seeded
