#pragma once

#include <cstdint>

#include "protocols/onesided/types.h"

namespace weft::onesided {

// The bodies of the one-sided layer's records, which protocols/link/wire.h lists.
//
// A target serves requests in order. It answers a get, a fetching atomic and whatever it refuses
// with a kResult, and the rest only by the count that each of its records carries.

// Bytes of messages that a peer may have sent and Progress not taken. Each counts for a little more
// than its size.
inline constexpr size_t kMessageCredit = size_t{256} << 10;
constexpr size_t CostOf(size_t message_size) { return message_size + 32; }

struct MessageLabel {
  uint32_t tag;
  // Of the whole message.
  uint32_t size;
};
static_assert(sizeof(MessageLabel) == sizeof(link::Token));

struct Spot {
  RegionId region;
  uint64_t address;
};
static_assert(sizeof(Spot) == 16);

struct AtomicRequest {
  Spot word;
  uint64_t operand;
  uint64_t expected;
  Atomic::Kind kind;
  uint8_t width;
  uint8_t fetches;
  std::array<uint8_t, 5> reserved;
};
static_assert(sizeof(AtomicRequest) == 40);

// The terms of a connection are empty, or the Key of a word that may be read behind a write.

}  // namespace weft::onesided
