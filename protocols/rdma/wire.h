#pragma once

#include <cstdint>

#include "protocols/link/wire.h"

// The bodies of the rdma protocol's records, and the immediate data of its writes.

namespace weft::rdma {

inline constexpr size_t kReceivesPerComm = 32;
// Also the most sends, with groups of the largest size.
inline constexpr size_t kBuffersPerComm = 8 * kReceivesPerComm;
inline constexpr uint32_t kMostCredits = 256;

// Counts one tag's messages on one connection, and wraps. The message and the buffer that have the
// same tag and ordinal belong together.
enum class Ordinal : uint16_t {};

constexpr Ordinal operator+(Ordinal ordinal, size_t steps) {
  return static_cast<Ordinal>(static_cast<size_t>(ordinal) + steps);
}
constexpr Ordinal& operator++(Ordinal& ordinal) { return ordinal = ordinal + 1; }
// How far `a` is ahead of `b`.
constexpr int operator-(Ordinal a, Ordinal b) {
  return static_cast<int16_t>(static_cast<int>(a) - static_cast<int>(b));
}

// Small messages may travel inside records.
inline constexpr link::Features kEagerFeature = 1;
// A write may announce itself with 32 bits of immediate data, and the provider adds its length.
inline constexpr link::Features kNarrowImmediateFeature = 2;
// The same with 64 bits, of which the upper half is the length.
inline constexpr link::Features kWideImmediateFeature = 4;
inline constexpr link::Features kAnyImmediateFeature =
    kNarrowImmediateFeature | kWideImmediateFeature;

// What the receiver tells the sender in the handshake.
struct Terms {
  // How many messages all of the sender's comms together may send here without an advert.
  uint32_t credits;
  uint32_t largest_eager;
};
static_assert(sizeof(Terms) == 8);

struct EagerHeader {
  Ordinal ordinal;
  // Otherwise the sender had its advert.
  uint16_t on_credit;
};
static_assert(sizeof(EagerHeader) == 4);

// Names an advertised buffer to its receiver, in 29 bits.
enum class Slot : uint32_t { kNone = UINT32_MAX };
inline constexpr int kSlotBits = 29;

struct AdvertHeader {
  Ordinal ordinal;
  // Of the data endpoints that the targets are registered with. Only the first, 0, exists.
  uint16_t epoch;
  uint32_t size;
  // With none, the sender follows its writes with a Written.
  Slot slot;
};
static_assert(sizeof(AdvertHeader) == 12);

// An empty buffer has none.
struct Target {
  uint64_t address;
  uint64_t key;
};
static_assert(sizeof(Target) == 16);

// The message is in place; or, if it is larger than its buffer, it has been withheld.
struct Written {
  Ordinal ordinal;
  uint16_t reserved;
  uint32_t size;
};
static_assert(sizeof(Written) == 8);

// Asks for adverts for all buffers before this one, however small, and for the credits owed.
struct Want {
  Ordinal until;
};
static_assert(sizeof(Want) == 2);

// What each piece of a message carries, so that they may land in any order.
struct Immediate {
  static constexpr Immediate Decode(uint64_t word) {
    return {static_cast<Slot>(static_cast<uint32_t>(word) >> 3), static_cast<uint32_t>(word & 7) + 1,
            static_cast<uint32_t>(word >> 32)};
  }
  constexpr uint64_t Encode() const {
    return uint64_t{length} << 32 | static_cast<uint32_t>(slot) << 3 | (pieces - 1);
  }

  Slot slot;
  // Of the whole message, from 1 to 8.
  uint32_t pieces;
  // Of this piece; 0 in a narrow one.
  uint32_t length;
};
static_assert(link::kMostRails <= 8 && kSlotBits + 3 == 32);

}  // namespace weft::rdma
