#pragma once

#include <cstddef>
#include <cstring>

#include "absl/status/statusor.h"

namespace weft::nccl_rig {

// Where a release of NCCL keeps what its kernels read, in bytes. Only what differs between releases
// is here; the other offsets stand beside their use. docs/nccl-rig.md says how to find them all.
struct Layout {
  // Takes the result of ncclGetVersion.
  static absl::StatusOr<Layout> Of(int version);

  // Of the runtime that is linked into conda-forge's build.
  int cuda_major;

  // In the communicator: pointers to the flag and to the array.
  size_t abort_flag;
  size_t channels;
  // In a channel. The ranks of the three children follow the parent's.
  size_t ring_position;
  size_t tree_parent;

  // The work for one channel of a collective. The pointer to the input follows that to the output.
  size_t collective_size;
  size_t collective_output;
  size_t collective_counts;

  // What the kernel and the proxy thread tell each other about one slot of a connection.
  size_t slot_size;
  size_t slot_offset;
  size_t slot_length;

  // The width of a batch's function number.
  int function_bits;
  // In the table of function numbers.
  size_t first_all_reduce_row;
  // Parts of a send go to channels in bit-reversed order.
  bool reversed_parts;
};

template <typename T>
T Field(const std::byte* record, size_t offset) {
  T value;
  std::memcpy(&value, record + offset, sizeof(value));  // NOLINT(bugprone-sizeof-expression)
  return value;
}

}  // namespace weft::nccl_rig
