#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "tests/sim/rng.h"
#include "tests/support/memory.h"

// Where one end of a flow keeps its messages.

namespace weft::seeded {

struct Flow;

struct Arena {
  test::Memory memory;
  int gpu;
  const char* name;
};
inline constexpr auto kArenas = std::to_array<Arena>({{test::Memory::kHost, 0, "host"},
                                                      {test::Memory::kGpu, 0, "GPU 0"},
                                                      {test::Memory::kDmaBuf, 0, "dma-buf"},
                                                      {test::Memory::kGpu, 1, "GPU 1"}});

struct Layout {
  // What one regMr covers.
  struct Region {
    bool on_gpu() const { return kArenas[arena].memory != test::Memory::kHost; }

    size_t arena;
    // Registered only when a message first needs it, as a user buffer is.
    bool registered_late;
    size_t size;
  };
  // No location is used twice, so that a late write is detected.
  struct Location {
    size_t region;
    size_t offset;
  };

  // `flow` must already have all its messages.
  static Layout Generate(sim::Rng& rng, const Flow& flow, double gpu_probability);

  bool OnGpu(size_t message) const { return regions[locations[message].region].on_gpu(); }
  std::string Describe() const;

  std::vector<Region> regions;
  // Indexed by message.
  std::vector<Location> locations;
};

}  // namespace weft::seeded
