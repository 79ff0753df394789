#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

// The queues that a process shares with the device. They are laid out as the hardware's are, since
// libfabric 2.3 and later fill and read them without going through libibverbs.

namespace weft::soft_efa {

inline constexpr uint32_t kMaxSendSize = 8928;
inline constexpr uint32_t kMaxRdmaSize = 1U << 30;
inline constexpr uint32_t kMaxInlineSize = 32;
inline constexpr uint32_t kMaxSqDepth = 4096;
inline constexpr uint32_t kMaxRqDepth = 32768;
inline constexpr uint32_t kMaxSendSges = 2;
inline constexpr uint32_t kMaxRecvSges = 3;
inline constexpr uint32_t kMaxCqDepth = 32768;
inline constexpr uint32_t kMaxMrs = 1U << 18;
inline constexpr uint16_t kNoAh = 0xffff;
inline constexpr uint32_t kInfiniteRnrRetries = 7;

enum class OpType : uint8_t { kSend = 0, kRead = 1, kWrite = 2 };
enum class QueueType : uint8_t { kNone = 0, kSend = 1, kReceive = 2 };

// A completion's vendor code.
enum class CompletionStatus : uint8_t {
  kSuccess = 0,
  kFlushed = 1,
  kUnsupported = 3,
  kBadAh = 4,
  kBadLocalKey = 5,
  kTooLong = 6,
  kBadRemoteKey = 7,
  kNoSuchQueuePair = 9,
  kReceiverNotReady = 10,
  kReceiveTooShort = 11,
  kUnresponsiveRemote = 13,
  kUnknownPeer = 14,
  kUnreachableRemote = 15,
  kFeatureMismatch = 18,
};

// A scatter-gather element.
struct Sge {
  uint32_t length;
  uint32_t key;
  uint64_t address;
};

struct SendWqe {
  uint16_t id;
  OpType op_type : 4;
  bool has_immediate : 1;
  bool is_inline : 1;
  uint8_t framing;
  uint16_t dest_qp_num;
  // The number of bytes if inline, and otherwise of SGEs.
  uint16_t count;
  uint32_t immediate;
  uint16_t ah;
  uint16_t hints;
  uint32_t qkey;
  std::array<std::byte, 12> unused;
  union {
    // A read or write has the remote SGE first, and then the local SGE.
    std::array<Sge, kMaxSendSges> sges;
    std::array<std::byte, kMaxInlineSize> bytes;
  };
};
static_assert(sizeof(SendWqe) == 64);

struct RecvWqe {
  static constexpr uint32_t kKeyMask = (1U << 24) - 1;

  uint64_t address;
  uint16_t id;
  uint16_t length;
  uint32_t key : 24, : 6, first : 1, last : 1;
};
static_assert(sizeof(RecvWqe) == 16);

using Gid = std::array<uint8_t, 16>;

struct Cqe {
  struct alignas(4) Head {
    uint16_t id;
    CompletionStatus status;
    bool phase : 1;
    QueueType queue_type : 2;
    bool has_immediate : 1;
    OpType op_type : 3;
    bool unsolicited : 1;
  };

  // The device stores the head last, and atomically.
  Head head;
  uint16_t qp_num;
  uint16_t length;
  uint16_t ah;
  uint16_t src_qp_num;
  uint32_t immediate;
  union {
    uint16_t length_hi;
    Gid src_gid;
  };
};
static_assert(sizeof(Cqe) == 32);

// The first page of each queue's shared mapping.
struct alignas(4096) Doorbells {
  // A queue pair's producer counters. Only the low 16 bits count.
  std::atomic<uint32_t> sq_posted;
  std::atomic<uint32_t> rq_posted;
  // A CQ's consumer counter. libfabric does not update it when it reads the CQ directly.
  std::atomic<uint32_t> cq_consumed;
  std::atomic<bool> read_directly;
};

struct QueuePairLayout {
  size_t Bytes() const {
    return sizeof(Doorbells) + sq_depth * sizeof(SendWqe) + rq_depth * sizeof(RecvWqe);
  }
  static SendWqe* SendQueue(Doorbells* start) { return reinterpret_cast<SendWqe*>(start + 1); }
  RecvWqe* RecvQueue(Doorbells* start) const {
    return reinterpret_cast<RecvWqe*>(SendQueue(start) + sq_depth);
  }

  uint32_t sq_depth;
  uint32_t rq_depth;
};

inline size_t CompletionQueueBytes(uint32_t entries) {
  return sizeof(Doorbells) + entries * sizeof(Cqe);
}

inline Cqe* CqEntries(Doorbells* start) { return reinterpret_cast<Cqe*>(start + 1); }

// The phase bit of the CQE with this index. It flips each time the CQ wraps, marking new entries.
inline bool PhaseOf(uint32_t index, uint32_t entries) { return index / entries % 2 == 0; }

}  // namespace weft::soft_efa
