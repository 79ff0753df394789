#pragma once

#include <vector>

#include "tests/nccl/kernels/task.h"

// The transfers that make up each operation. NCCL's proxy thread works out their number by itself,
// and for registered buffers also their places, so both must be just what its own kernels do.

namespace weft::nccl_rig {

// The bytes of a buffer that one channel handles, and how many of them go at a time.
struct Share {
  size_t offset;
  size_t size;
  size_t chunk;
};

// A reduce-scatter and then an all-gather, for the rank at `position` in a ring of `ranks`.
std::vector<Transfer> RingAllReduce(Share share, size_t ranks, size_t position);

// Under Simple, a ring sends each chunk as two messages, even if one or both are empty.
std::vector<Transfer> InHalves(const std::vector<Transfer>& chunks, size_t largest_message);

// The same transfer for each chunk in turn. An empty share still makes one.
std::vector<Transfer> ChunkByChunk(Share share, unsigned ends);

// The part of a send or receive of `size` bytes that has this number, out of `parts`.
Share PartOfMessage(size_t size, size_t parts, size_t part, size_t chunk);

}  // namespace weft::nccl_rig
