#pragma once

#include <array>
#include <cstdint>

#include "protocols/link/wire.h"

// The bodies of the rdma protocol's records, and the immediate data of its writes.

namespace weft::rdma {

inline constexpr size_t kReceivesPerComm = 32;
// Also the maximum of sends per comm, which is reached with groups of the largest size.
inline constexpr size_t kBuffersPerComm = 8 * kReceivesPerComm;
using link::kMostCredits;

// A wrapping sequence number, per connection and tag. A message matches the buffer that has the
// same tag and sequence number.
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
// An eager message is preceded by its CRC32C, and each stripe is followed by a StripeChecksum.
inline constexpr link::Features kChecksumFeature = 16;

// Sent by the receiver when it accepts a connection.
struct Terms {
  // How many messages the sender's comms together may send to this worker without a CTS.
  uint32_t credits;
  uint32_t largest_eager;
  // The receiver may post GPU memory, into which it cannot copy. It therefore sends a CTS for every
  // buffer, and every message waits for its CTS.
  uint32_t advertises_all = 0;
};
static_assert(sizeof(Terms) == 12);

struct EagerHeader {
  Ordinal ordinal;
  // Nonzero if the message took a credit; zero if the sender had a CTS for it.
  uint16_t on_credit;
};
static_assert(sizeof(EagerHeader) == 4);

struct SummedEagerHeader {
  EagerHeader header;
  uint32_t sum;
};
static_assert(sizeof(SummedEagerHeader) == 8);

// Identifies a posted buffer in immediate data, in 28 bits. The CTS tells it to the sender.
enum class Slot : uint32_t { kNone = UINT32_MAX };
inline constexpr int kSlotBits = 28;

struct AdvertHeader {
  Ordinal ordinal;
  // If nonzero, even a small message must be written.
  uint16_t on_gpu;
  uint32_t size;
  // If kNone, writes carry no immediate data, and the sender follows them with a FIN.
  Slot slot;
};
static_assert(sizeof(AdvertHeader) == 12);

// A buffer's address and key on one rail. A CTS has one per rail, or none for an empty buffer.
struct Target {
  uint64_t address;
  uint64_t key;
};
static_assert(sizeof(Target) == 16);
// The address on a rail that could not register the buffer.
inline constexpr uint64_t kNoAddress = UINT64_MAX;

// The message has been written; or it was not sent, because `size` exceeds its buffer.
struct Written {
  Ordinal ordinal;
  // The data has landed only once the receiver has seen this many immediates.
  uint16_t immediates;
  uint32_t size;
  // A link::RailSet of the receiver's rails that the stripes went to.
  uint32_t rails = 0;
};
static_assert(sizeof(Written) == 12);

// The sender has no write of this message posted, but some are unconfirmed: they may have landed,
// or may still land. It has already asked for a reset of the endpoints that they went to.
struct Doubt {
  Ordinal ordinal;
  uint16_t reserved;
  Slot slot;
};
static_assert(sizeof(Doubt) == 8);

// Answers a WriteStatusQuery, once none of the unconfirmed writes can land any more.
struct Standing {
  Ordinal ordinal;
  uint16_t immediates_seen;
  // Nonzero if every stripe did land. Otherwise the buffer waits for a FIN.
  uint32_t finished;
};
static_assert(sizeof(Standing) == 8);

// After an endpoint reset, a buffer whose CTS has been sent has a new key on one rail.
struct Retarget {
  Ordinal ordinal;
  uint16_t rail;
  uint32_t reserved;
  Target target;
};
static_assert(sizeof(Retarget) == 24);

struct PieceSum {
  Ordinal ordinal;
  // The receiver's rail index.
  uint16_t rail;
  uint32_t offset;
  uint32_t size;
  uint32_t sum;
};
static_assert(sizeof(PieceSum) == 16);

// Requests a CTS for every buffer before `until`, however small, and the return of owed credits.
struct Want {
  Ordinal until;
};
static_assert(sizeof(Want) == 2);

// The immediate data of each stripe, which lets a message's stripes land in any order.
struct Immediate {
  static constexpr Immediate Decode(uint64_t word) {
    return {static_cast<Slot>(static_cast<uint32_t>(word) >> 4), static_cast<uint32_t>(word & 15),
            static_cast<uint32_t>(word >> 32)};
  }
  constexpr uint64_t Encode() const {
    return uint64_t{length} << 32 | static_cast<uint32_t>(slot) << 4 | pieces;
  }

  Slot slot;
  // The number of stripes in the message, or 0 if a FIN will give it.
  uint32_t pieces;
  // This stripe's length. Only a 64-bit immediate carries it.
  uint32_t length;
};
static_assert(link::kMostRails < 16 && kSlotBits + 4 == 32);

}  // namespace weft::rdma
