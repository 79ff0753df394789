#pragma once

#include <vector>

#include "tests/nccl/kernels/task.h"

// The transfers that make up each operation. NCCL's proxy thread computes their number
// independently, and for registered buffers also their offsets, so both must match NCCL's kernels.

namespace weft::nccl_rig {

// The byte range of a buffer that one channel handles, and its chunk size.
struct ChannelRange {
  size_t offset;
  size_t size;
  size_t chunk;
};

// A reduce-scatter and then an all-gather, for the rank at `position` in a ring of `ranks`.
std::vector<Transfer> RingAllReduce(ChannelRange range, size_t ranks, size_t position);

// Under Simple, a ring sends each chunk as two slices, even if one or both are empty.
std::vector<Transfer> SplitIntoSlices(const std::vector<Transfer>& chunks, size_t max_message_size);

// Returns one transfer with `flags` for each chunk. An empty range still yields one transfer.
std::vector<Transfer> SplitIntoChunks(ChannelRange range, unsigned flags);

// Returns part number `part`, out of `parts`, of a send or receive of `size` bytes.
ChannelRange P2pPart(size_t size, size_t parts, size_t part, size_t chunk);

}  // namespace weft::nccl_rig
