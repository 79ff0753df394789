#include "tests/nccl/kernels/schedules.h"

#include <algorithm>

namespace weft::nccl_rig {
namespace {

// The size of each of `parts` equal segments that cover `size`, rounded up to a multiple of `unit`.
size_t SegmentSize(size_t size, size_t parts, size_t unit) {
  return (size + parts * unit - 1) / (parts * unit) * unit;
}

// The segment with this index, truncated at the end of `whole`. It may be empty.
Transfer SegmentOf(Transfer whole, size_t index, size_t segment_size) {
  const size_t start = std::min(index * segment_size, whole.size);
  return {whole.flags, whole.offset + start, std::min(segment_size, whole.size - start)};
}

// A chunk enters the ring at hop 0. It is fully reduced at hop `ranks - 1`, and has reached every
// rank at the last hop.
unsigned FlagsAtHop(size_t hop, size_t ranks) {
  unsigned flags = 0;
  if (hop < ranks) flags |= Transfer::kFromInput;
  if (hop > 0) flags |= Transfer::kFromPeers;
  if (hop >= ranks - 1) flags |= Transfer::kToOutput;
  if (hop < 2 * (ranks - 1)) flags |= Transfer::kToPeers;
  return flags;
}

}  // namespace

std::vector<Transfer> RingAllReduce(ChannelRange range, size_t ranks, size_t position) {
  std::vector<Transfer> transfers;
  // Each round has one chunk for each rank. In a shorter last round, the chunks shrink to fit.
  for (Transfer round : SplitIntoChunks({range.offset, range.size, ranks * range.chunk}, 0)) {
    const size_t chunk = SegmentSize(round.size, ranks, 16);
    for (size_t hop = 0; hop < 2 * ranks - 1; ++hop) {
      round.flags = FlagsAtHop(hop, ranks);
      // A chunk is completed by the rank whose position is its index.
      transfers.push_back(SegmentOf(round, (position + 2 * ranks - 1 - hop) % ranks, chunk));
    }
  }
  return transfers;
}

std::vector<Transfer> SplitIntoSlices(const std::vector<Transfer>& chunks,
                                      size_t max_message_size) {
  std::vector<Transfer> halves;
  for (const Transfer& chunk : chunks) {
    const size_t half = std::max(SegmentSize(chunk.size, 2, 64), max_message_size / 32);
    halves.push_back(SegmentOf(chunk, 0, half));
    halves.push_back(SegmentOf(chunk, 1, half));
  }
  return halves;
}

std::vector<Transfer> SplitIntoChunks(ChannelRange range, unsigned flags) {
  std::vector<Transfer> transfers;
  for (size_t index = 0; index == 0 || index * range.chunk < range.size; ++index) {
    transfers.push_back(SegmentOf({flags, range.offset, range.size}, index, range.chunk));
  }
  return transfers;
}

ChannelRange P2pPart(size_t size, size_t parts, size_t part, size_t chunk) {
  const Transfer segment = SegmentOf({0, 0, size}, part, SegmentSize(size, parts, 4096));
  return {segment.offset, segment.size, chunk};
}

}  // namespace weft::nccl_rig
