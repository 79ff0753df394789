#pragma once

#include <cstdint>

#include "protocols/link/wire.h"

namespace weft::sendrecv {

// Requests that one comm may have outstanding. NCCL needs 32.
inline constexpr uint32_t kRequestsPerComm = 128;

// A message's tag is its connection's prefix above the low bits of its sequence number, so that it
// can match only its own receive, in whatever order it arrives.
inline constexpr int kSequenceBits = 12;
inline constexpr uint64_t kSequenceMask = (uint64_t{1} << kSequenceBits) - 1;
static_assert(kRequestsPerComm + link::kMostCredits <= kSequenceMask,
              "live messages have distinct tags");

// Sent by the receiver when it accepts a connection.
struct Terms {
  uint64_t tag_prefix;
  // How many messages all of the sender's comms together may send to this endpoint before their
  // receives are known to be posted, and how large each may be.
  uint32_t credits;
  uint32_t largest_on_credit;
};
static_assert(sizeof(Terms) == 16);

// One entry of a kRecvPosted record.
struct Grant {
  link::Token token;
  uint32_t receives_posted;
  uint32_t reserved = 0;
};
static_assert(sizeof(Grant) == 16);

}  // namespace weft::sendrecv
