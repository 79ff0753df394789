#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "fabric/endpoint.h"
#include "protocols/link/handle.h"
#include "protocols/onesided/key.h"

namespace weft::onesided {

class Peer;
struct Region;

// What a transport gives to its peers, by any means, so that they can add it.
using Card = std::array<std::byte, link::kHandleSize>;

// From 0 to kTags - 1.
using Tag = uint8_t;
inline constexpr size_t kTags = 255;

// The largest message that may borrow its payload, and the largest put or get that needs no local
// region.
inline constexpr size_t kEagerLimit = 8192;
inline constexpr size_t kLargestSend = 65536;

// What became of a call that was not an error. The errors are Unimplemented for a size, alignment
// or operation that is not available, Unavailable for a peer that cannot be reached, and other
// codes for the caller's mistakes. Neither an error nor kBusy has any effect, or any callback.
enum class Outcome : uint8_t {
  // Its callback runs once, in a later Progress.
  kQueued,
  // It is over, and has no callback.
  kDone,
  // Call Progress, and try again.
  kBusy,
};

// Only Progress and Close run callbacks and handlers, and without any lock.
struct Callback {
  using Opaque = std::array<void*, 3>;
  struct Report {
    Peer& peer;
    // As given to a put, get or atomic.
    std::byte* local;
    Region* region;
    const Opaque& opaque;
    const absl::Status& status;
  };

  // May be null.
  void (*run)(const Report&) = nullptr;
  Opaque opaque{};
};

struct Handler {
  // `from` is null for a peer that has not been added. The bytes are valid during the call, and
  // aligned to 16.
  void (*run)(void* context, Peer* from, Tag tag, std::span<std::byte> message) = nullptr;
  void* context = nullptr;
};

struct SendFlags {
  // A hint: it is not held back to share a packet, unless it is part of a long burst.
  bool priority = false;
  // The callback runs after kDone too.
  bool always_call_back = false;
};

struct Local {
  std::span<std::byte> bytes;
  // Needed above kEagerLimit, and for GPU memory.
  Region* region = nullptr;
};

struct Remote {
  const Key& key;
  // In the peer's address space.
  uint64_t address;
};

struct Atomic {
  using Kind = fabric::AtomicKind;

  uint64_t AppliedTo(uint64_t old) const {
    if (kind == Kind::kAdd) return Narrowed(old + operand);
    return kind == Kind::kSwap || old == Narrowed(expected) ? Narrowed(operand) : old;
  }
  uint64_t Narrowed(uint64_t value) const { return width == 4 ? value & UINT32_MAX : value; }
  bool available() const { return (width == 4 || width == 8) && kind <= Kind::kCompareSwap; }

  Kind kind = Kind::kAdd;
  // 4 or 8 bytes.
  uint8_t width = 8;
  uint64_t operand = 0;
  // Only for kCompareSwap.
  uint64_t expected = 0;
};

// An addition to a 64-bit word, which is not made until its put is visible.
struct Signal {
  Remote word;
  uint64_t addend = 1;
  // Nor until all earlier puts to that peer are.
  bool strong = false;
};

// Says that a range is GPU memory.
struct GpuMemory {
  std::optional<fabric::OnGpu::DmaBuf> dma_buf;
};

}  // namespace weft::onesided
