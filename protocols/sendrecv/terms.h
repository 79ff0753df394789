#pragma once

#include <array>
#include <cstdint>

namespace weft::sendrecv {

// Requests that one comm may have outstanding. NCCL needs 32.
inline constexpr uint32_t kRequestsPerComm = 128;
// The most credits that a receiver may grant.
inline constexpr uint32_t kMostCredits = 256;

// A message's tag is its connection's prefix above the low bits of its sequence number, so that it
// can match only its own receive, in whatever order it arrives.
inline constexpr int kSequenceBits = 12;
inline constexpr uint64_t kSequenceMask = (uint64_t{1} << kSequenceBits) - 1;
static_assert(kRequestsPerComm + kMostCredits <= kSequenceMask, "live messages have distinct tags");

// The sizes of a comm's latest receives, by sequence number modulo their count.
using ReceiveSizes = std::array<uint32_t, kRequestsPerComm>;

// What the receiver tells the sender in the handshake.
struct Terms {
  uint64_t tag_prefix;
  // How many messages all of the sender's comms together may send to this endpoint before their
  // receives are known to be posted, and how large each may be.
  uint32_t credits;
  uint32_t largest_on_credit;
};
static_assert(sizeof(Terms) == 16);

}  // namespace weft::sendrecv
