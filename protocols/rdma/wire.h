#pragma once

#include <array>
#include <cstdint>

#include "protocols/link/wire.h"

// The bodies of the rdma protocol's records, and the immediate data of its writes.

namespace weft::rdma {

inline constexpr size_t kReceivesPerComm = 32;
// Also the most sends, with groups of the largest size.
inline constexpr size_t kBuffersPerComm = 8 * kReceivesPerComm;
using link::kMostCredits;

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
// Writes may carry immediate data. The forms are: 32 bits to which the provider adds the write's
// length, or 64 bits of which the upper half is that length.
inline constexpr link::Features kNarrowImmediateFeature = 4;
inline constexpr link::Features kWideImmediateFeature = 8;
inline constexpr link::Features kAnyImmediateFeature =
    kNarrowImmediateFeature | kWideImmediateFeature;
// An eager message follows its CRC32C, and each written piece is followed by a PieceSum.
inline constexpr link::Features kChecksumFeature = 16;

// What the receiver tells the sender in the handshake.
struct Terms {
  // How many messages all of the sender's comms together may send here without an advert.
  uint32_t credits;
  uint32_t largest_eager;
  // The receiver may post GPU memory, into which it cannot copy. So it advertises every buffer, and
  // no message leaves before its advert.
  uint32_t advertises_all = 0;
};
static_assert(sizeof(Terms) == 12);

struct EagerHeader {
  Ordinal ordinal;
  // Otherwise the sender had its advert.
  uint16_t on_credit;
};
static_assert(sizeof(EagerHeader) == 4);

struct SummedEagerHeader {
  EagerHeader header;
  uint32_t sum;
};
static_assert(sizeof(SummedEagerHeader) == 8);

// Names an advertised buffer to its receiver, in 28 bits.
enum class Slot : uint32_t { kNone = UINT32_MAX };
inline constexpr int kSlotBits = 28;

struct AdvertHeader {
  Ordinal ordinal;
  // Then even a small message must be written.
  uint16_t on_gpu;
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
// On a rail that could not register the buffer.
inline constexpr uint64_t kNoAddress = UINT64_MAX;

// The message is in place; or, if it is larger than its buffer, it has been withheld.
struct Written {
  Ordinal ordinal;
  // It is in place only once so many have been seen.
  uint16_t immediates;
  uint32_t size;
  // The receiver's, that the pieces went over: a link::RailSet.
  uint32_t rails = 0;
};
static_assert(sizeof(Written) == 12);

// Every write of this message has ended at the sender, but some may not have landed, or may yet.
// The endpoints that those went to have been asked to close.
struct Doubt {
  Ordinal ordinal;
  uint16_t reserved;
  Slot slot;
};
static_assert(sizeof(Doubt) == 8);

// The answer, once none of those writes can land any more.
struct Standing {
  Ordinal ordinal;
  uint16_t immediates_seen;
  // Its pieces have all come after all. Otherwise the buffer now waits for a Written.
  uint32_t finished;
};
static_assert(sizeof(Standing) == 8);

// An advertised buffer has a new key on one rail.
struct Retarget {
  Ordinal ordinal;
  uint16_t rail;
  uint32_t reserved;
  Target target;
};
static_assert(sizeof(Retarget) == 24);

struct PieceSum {
  Ordinal ordinal;
  // The receiver's.
  uint16_t rail;
  uint32_t offset;
  uint32_t size;
  uint32_t sum;
};
static_assert(sizeof(PieceSum) == 16);

// Asks for adverts for all buffers before this one, however small, and for the credits owed.
struct Want {
  Ordinal until;
};
static_assert(sizeof(Want) == 2);

// What each piece of a message carries, so that they may land in any order.
struct Immediate {
  static constexpr Immediate Decode(uint64_t word) {
    return {static_cast<Slot>(static_cast<uint32_t>(word) >> 4), static_cast<uint32_t>(word & 15),
            static_cast<uint32_t>(word >> 32)};
  }
  constexpr uint64_t Encode() const {
    return uint64_t{length} << 32 | static_cast<uint32_t>(slot) << 4 | pieces;
  }

  Slot slot;
  // Of the whole message; or 0, and a Written will say.
  uint32_t pieces;
  // Of this piece, in a wide one.
  uint32_t length;
};
static_assert(link::kMostRails < 16 && kSlotBits + 4 == 32);

}  // namespace weft::rdma
