#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "tests/nccl/cuda/memory.h"
#include "tests/nccl/kernels/layout.h"

namespace weft::nccl_rig {

// In the order of NCCL's arrays.
enum class Protocol { kLl, kLl128, kSimple };

// How one operation uses its connections.
struct ConnectionParams {
  Protocol protocol;
  // The size of the connection's buffer for `protocol`.
  size_t buffer_size;
  // The slots that one message takes. The first message starts at a multiple of
  // `first_step_multiple`.
  uint64_t steps_per_message = 1;
  uint64_t first_step_multiple = 1;
  // The user's buffers are registered, so the NIC may access them directly instead of the slots.
  bool registered = false;
};

// The GPU's end of a one-way queue of eight slots. The other end is NCCL's proxy thread, or the
// kernel of another GPU of the host. Steps count the slots that have ever been used: the sender
// stores its count in the tail, and the receiver in the head. No method blocks.
class Connection {
 public:
  // `conn_info` is this end's ncclConnInfo, which also keeps the step between kernels.
  Connection(const Layout& layout, CudaMemory& memory, std::byte* conn_info,
             const ConnectionParams& params);

  // True if messages go directly between the user's buffers, and the slots only synchronize.
  bool zero_copy() const { return zero_copy_; }

  void BeginReceiving();
  // Copies the next message, or returns false if it has not fully arrived. `in_place` is where the
  // NIC writes it if the connection is zero-copy.
  bool Peek(std::span<std::byte> message, const std::byte* in_place);
  void Pop();

  void BeginSending();
  bool HasRoom();
  void Push(std::span<const std::byte> message);
  // True once the NIC has finished reading the user's buffer.
  bool HasDrained();

 private:
  uint64_t& step();
  std::byte* FifoEntry(uint64_t of_step) const;
  std::atomic_ref<int64_t> SlotLength(uint64_t of_step) const;
  // The GPU's address of the current slot.
  std::byte* Slot();
  void AlignStep();

  const Layout& layout_;
  CudaMemory& memory_;
  std::byte* const conn_info_;
  const ConnectionParams params_;
  const std::atomic_ref<uint64_t> tail_;
  const std::atomic_ref<uint64_t> head_;
  // Null unless the other end is a proxy thread.
  std::byte* const conn_fifo_;
  const bool zero_copy_;
};

}  // namespace weft::nccl_rig
