#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>

#include "tests/sim/provider/transfer.h"
#include "tests/sim/provider/world.h"

// Moving a transfer's bytes.

namespace weft::sim {

inline LocalBuffer BufferOver(std::span<std::byte> bytes) {
  return {.storage = {{{bytes}}}, .count = 1, .size = bytes.size()};
}

// A NIC can access GPU memory, but the CPU that simulates it must use the host view.
inline std::byte* Reach(std::span<std::byte> bytes) {
  return (Gpus() != nullptr ? Gpus()->TwinOf(bytes) : bytes).data();
}

// A kernel on another thread may be reading GPU memory. It must see the last 8 of every 128 bytes
// after the rest, and memmove stores its first bytes last.
inline void Store(std::span<std::byte> room, const std::byte* from, size_t size) {
  std::byte* to = Reach(room);
  if (to == room.data()) return static_cast<void>(std::memmove(to, from, size));
  for (size_t done = 0; done < size;) {
    const size_t in_line = reinterpret_cast<uintptr_t>(to + done) % 128;
    const size_t part = std::min(size - done, (in_line < 120 ? 120 : 128) - in_line);
    std::memmove(to + done, from + done, part);
    std::atomic_signal_fence(std::memory_order_release);
    done += part;
  }
}

// Copies as much as fits, and returns how much that was.
inline size_t Copy(const LocalBuffer& from, LocalBuffer to) {
  size_t filling = 0;
  for (LocalBuffer::Part part : from.parts()) {
    while (!part.bytes.empty() && filling < to.count) {
      std::span<std::byte>& room = to.storage[filling].bytes;
      const size_t size = std::min(part.bytes.size(), room.size());
      if (size != 0) Store(room, Reach(part.bytes), size);
      part.bytes = part.bytes.subspan(size);
      room = room.subspan(size);
      if (room.empty()) ++filling;
    }
  }
  return std::min(from.size, to.size);
}

inline void Flip(const LocalBuffer& buffer, size_t offset) {
  for (const LocalBuffer::Part& part : buffer.parts()) {
    if (offset < part.bytes.size()) {
      Reach(part.bytes)[offset] ^= std::byte{0xff};
      return;
    }
    offset -= part.bytes.size();
  }
}

inline size_t CopyPayload(Transfer& transfer, const LocalBuffer& to) {
  const size_t size = Copy(transfer.copy ? BufferOver(*transfer.copy) : transfer.buffer, to);
  if (transfer.corrupt_at) Flip(to, *transfer.corrupt_at);
  for (const LocalBuffer::Part& part : to.parts()) {
    if (Gpus() != nullptr)
      Gpus()->NoteWrite(transfer.target.nic, part.bytes.first(std::min(size, part.bytes.size())));
  }
  return size;
}

// Copies the payload, so that the caller may reuse its buffer.
inline void Capture(Transfer& transfer) {
  if (transfer.copy) return;
  Copy(transfer.buffer, BufferOver(transfer.copy.emplace(transfer.buffer.size)));
}

}  // namespace weft::sim
