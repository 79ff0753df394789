#include "tests/nccl/kernels/schedules.h"

#include <algorithm>

namespace weft::nccl_rig {
namespace {

// The size of each of `parts` equal segments that cover `size`, rounded up to a multiple of `unit`.
size_t PieceSize(size_t size, size_t parts, size_t unit) {
  return (size + parts * unit - 1) / (parts * unit) * unit;
}

// The segment with this index, truncated at the end of `whole`. It may be empty.
Transfer PieceOf(Transfer whole, size_t index, size_t piece_size) {
  const size_t start = std::min(index * piece_size, whole.size);
  return {whole.ends, whole.offset + start, std::min(piece_size, whole.size - start)};
}

// A chunk enters the ring at hop 0. It is fully reduced at hop `ranks - 1`, and has reached every
// rank at the last hop.
unsigned EndsAtHop(size_t hop, size_t ranks) {
  unsigned ends = 0;
  if (hop < ranks) ends |= Transfer::kFromInput;
  if (hop > 0) ends |= Transfer::kFromPeers;
  if (hop >= ranks - 1) ends |= Transfer::kToOutput;
  if (hop < 2 * (ranks - 1)) ends |= Transfer::kToPeers;
  return ends;
}

}  // namespace

std::vector<Transfer> RingAllReduce(Share share, size_t ranks, size_t position) {
  std::vector<Transfer> transfers;
  // Each round has one chunk for each rank. In a shorter last round, the chunks shrink to fit.
  for (Transfer round : ChunkByChunk({share.offset, share.size, ranks * share.chunk}, 0)) {
    const size_t chunk = PieceSize(round.size, ranks, 16);
    for (size_t hop = 0; hop < 2 * ranks - 1; ++hop) {
      round.ends = EndsAtHop(hop, ranks);
      // A chunk is completed by the rank whose position is its index.
      transfers.push_back(PieceOf(round, (position + 2 * ranks - 1 - hop) % ranks, chunk));
    }
  }
  return transfers;
}

std::vector<Transfer> InHalves(const std::vector<Transfer>& chunks, size_t largest_message) {
  std::vector<Transfer> halves;
  for (const Transfer& chunk : chunks) {
    const size_t half = std::max(PieceSize(chunk.size, 2, 64), largest_message / 32);
    halves.push_back(PieceOf(chunk, 0, half));
    halves.push_back(PieceOf(chunk, 1, half));
  }
  return halves;
}

std::vector<Transfer> ChunkByChunk(Share share, unsigned ends) {
  std::vector<Transfer> transfers;
  for (size_t index = 0; index == 0 || index * share.chunk < share.size; ++index) {
    transfers.push_back(PieceOf({ends, share.offset, share.size}, index, share.chunk));
  }
  return transfers;
}

Share PartOfMessage(size_t size, size_t parts, size_t part, size_t chunk) {
  const Transfer piece = PieceOf({0, 0, size}, part, PieceSize(size, parts, 4096));
  return {piece.offset, piece.size, chunk};
}

}  // namespace weft::nccl_rig
