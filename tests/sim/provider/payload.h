#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>

#include "tests/sim/provider/sim_state.h"
#include "tests/sim/provider/transfer.h"

// Moving a transfer's bytes.

namespace weft::sim {

inline LocalBuffer BufferOver(std::span<std::byte> bytes) {
  return {.storage = {{{bytes}}}, .count = 1, .size = bytes.size()};
}

// A NIC can access GPU memory, but the CPU that simulates it must use the host view.
inline std::byte* HostPointer(std::span<std::byte> bytes) {
  return (Gpus() != nullptr ? Gpus()->HostViewOf(bytes) : bytes).data();
}

// A kernel on another thread may be reading GPU memory. It must see the last 8 of every 128 bytes
// after the rest, and memmove stores its first bytes last.
inline void Store(std::span<std::byte> destination, const std::byte* from, size_t size) {
  std::byte* to = HostPointer(destination);
  if (to == destination.data()) return static_cast<void>(std::memmove(to, from, size));
  for (size_t done = 0; done < size;) {
    const size_t in_line = reinterpret_cast<uintptr_t>(to + done) % 128;
    const size_t chunk = std::min(size - done, (in_line < 120 ? 120 : 128) - in_line);
    std::memmove(to + done, from + done, chunk);
    std::atomic_signal_fence(std::memory_order_release);
    done += chunk;
  }
}

// Copies as much as fits, and returns how much that was.
inline size_t Copy(const LocalBuffer& from, LocalBuffer to) {
  size_t to_index = 0;
  for (LocalBuffer::Iov iov : from.iovs()) {
    while (!iov.bytes.empty() && to_index < to.count) {
      std::span<std::byte>& destination = to.storage[to_index].bytes;
      const size_t size = std::min(iov.bytes.size(), destination.size());
      if (size != 0) Store(destination, HostPointer(iov.bytes), size);
      iov.bytes = iov.bytes.subspan(size);
      destination = destination.subspan(size);
      if (destination.empty()) ++to_index;
    }
  }
  return std::min(from.size, to.size);
}

inline void FlipByte(const LocalBuffer& buffer, size_t offset) {
  for (const LocalBuffer::Iov& iov : buffer.iovs()) {
    if (offset < iov.bytes.size()) {
      HostPointer(iov.bytes)[offset] ^= std::byte{0xff};
      return;
    }
    offset -= iov.bytes.size();
  }
}

inline size_t CopyPayload(Transfer& transfer, const LocalBuffer& to) {
  const size_t size = Copy(transfer.bounce ? BufferOver(*transfer.bounce) : transfer.buffer, to);
  if (transfer.corrupt_at) FlipByte(to, *transfer.corrupt_at);
  for (const LocalBuffer::Iov& iov : to.iovs()) {
    if (Gpus() != nullptr)
      Gpus()->RecordWrite(transfer.target.nic, iov.bytes.first(std::min(size, iov.bytes.size())));
  }
  return size;
}

// Copies the payload, so that the caller may reuse its buffer.
inline void CopyToBounce(Transfer& transfer) {
  if (transfer.bounce) return;
  Copy(transfer.buffer, BufferOver(transfer.bounce.emplace(transfer.buffer.size)));
}

}  // namespace weft::sim
