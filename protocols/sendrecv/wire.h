#pragma once

#include <cstdint>

#include "protocols/control/wire.h"

namespace weft::sendrecv {

// Requests that one comm may have outstanding. NCCL needs 32.
inline constexpr uint32_t kRequestsPerComm = 128;

// Numbers one connection's messages from 0.
using MsgSeq = SerialNumber<struct MsgSeqTag>;

// A message's tag is its connection's prefix above the low bits of its sequence number, so that it
// can match only its own receive, in whatever order it arrives.
inline constexpr int kSequenceBits = 12;
inline constexpr uint64_t kSequenceMask = (uint64_t{1} << kSequenceBits) - 1;
static_assert(kRequestsPerComm + control::kMaxCredits <= kSequenceMask,
              "live messages have distinct tags");

// Sent by the receiver when it accepts a connection.
struct ConnParams {
  uint64_t tag_prefix;
  // How many messages all of the sender's comms together may send to this endpoint before their
  // receives are known to be posted, and how large each may be.
  uint32_t credits;
  uint32_t max_unexpected_size;
};
static_assert(sizeof(ConnParams) == 16);

// One entry of a kRecvPosted record.
struct PostedCount {
  control::ConnId conn_id;
  MsgSeq receives_posted;
  uint32_t reserved = 0;
};
static_assert(sizeof(PostedCount) == 16);

}  // namespace weft::sendrecv
