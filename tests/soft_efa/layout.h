#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

// The queues that a process shares with the device. They are laid out as the hardware's are, since
// libfabric 2.3 and later fill and read them without going through libibverbs.

namespace weft::soft_efa {

inline constexpr uint32_t kLargestSend = 8928;
inline constexpr uint32_t kLargestRdma = 1U << 30;
inline constexpr uint32_t kInlineBytes = 32;
inline constexpr uint32_t kMostSends = 4096;
inline constexpr uint32_t kMostReceiveParts = 32768;
inline constexpr uint32_t kPartsPerSend = 2;
inline constexpr uint32_t kPartsPerReceive = 3;
inline constexpr uint32_t kMostCompletions = 32768;
inline constexpr uint32_t kMostRegions = 1U << 18;
inline constexpr uint16_t kNoHandle = 0xffff;
inline constexpr uint32_t kRetryForEver = 7;

enum class Kind : uint8_t { kSend = 0, kRead = 1, kWrite = 2 };
enum class Side : uint8_t { kNone = 0, kSend = 1, kReceive = 2 };

// A completion's vendor code.
enum class Outcome : uint8_t {
  kDone = 0,
  kFlushed = 1,
  kUnsupported = 3,
  kBadHandle = 4,
  kBadLocalKey = 5,
  kTooLong = 6,
  kBadRemoteKey = 7,
  kNoSuchQueuePair = 9,
  kNoReceive = 10,
  kReceiveTooShort = 11,
  kStoppedAnswering = 13,
  kUnknownPeer = 14,
  kNeverAnswered = 15,
  kFeatureMismatch = 18,
};

// A scatter-gather element.
struct Part {
  uint32_t length;
  uint32_t key;
  uint64_t address;
};

struct SendEntry {
  uint16_t id;
  Kind kind : 4;
  bool has_immediate : 1;
  bool is_inline : 1;
  uint8_t framing;
  uint16_t queue_pair;
  // The number of bytes if inline, and otherwise of SGEs.
  uint16_t count;
  uint32_t immediate;
  uint16_t handle;
  uint16_t hints;
  uint32_t queue_key;
  std::array<std::byte, 12> unused;
  union {
    // A read or write has the remote SGE first, and then the local SGE.
    std::array<Part, kPartsPerSend> parts;
    std::array<std::byte, kInlineBytes> bytes;
  };
};
static_assert(sizeof(SendEntry) == 64);

struct ReceiveEntry {
  static constexpr uint32_t kKeyMask = (1U << 24) - 1;

  uint64_t address;
  uint16_t id;
  uint16_t length;
  uint32_t key : 24, : 6, first : 1, last : 1;
};
static_assert(sizeof(ReceiveEntry) == 16);

using Gid = std::array<uint8_t, 16>;

struct Completion {
  struct alignas(4) Head {
    uint16_t id;
    Outcome outcome;
    bool phase : 1;
    Side side : 2;
    bool has_immediate : 1;
    Kind kind : 3;
    bool unsolicited : 1;
  };

  // The device stores the head last, and atomically.
  Head head;
  uint16_t queue_pair;
  uint16_t length;
  uint16_t handle;
  uint16_t source_queue_pair;
  uint32_t immediate;
  union {
    uint16_t length_above_16_bits;
    Gid source;
  };
};
static_assert(sizeof(Completion) == 32);

// The first page of each queue's shared mapping.
struct alignas(4096) Doorbells {
  // A queue pair's producer counters. Only the low 16 bits count.
  std::atomic<uint32_t> sent;
  std::atomic<uint32_t> received;
  // A CQ's consumer counter. libfabric does not update it when it reads the CQ directly.
  std::atomic<uint32_t> consumed;
  std::atomic<bool> read_directly;
};

struct QueuePairShape {
  size_t Bytes() const {
    return sizeof(Doorbells) + sends * sizeof(SendEntry) + receive_parts * sizeof(ReceiveEntry);
  }
  static SendEntry* Sends(Doorbells* start) { return reinterpret_cast<SendEntry*>(start + 1); }
  ReceiveEntry* Receives(Doorbells* start) const {
    return reinterpret_cast<ReceiveEntry*>(Sends(start) + sends);
  }

  uint32_t sends;
  uint32_t receive_parts;
};

inline size_t CompletionQueueBytes(uint32_t entries) {
  return sizeof(Doorbells) + entries * sizeof(Completion);
}

inline Completion* Completions(Doorbells* start) {
  return reinterpret_cast<Completion*>(start + 1);
}

// The phase bit of the CQE with this index. It flips each time the CQ wraps, marking new entries.
inline bool PhaseOf(uint32_t index, uint32_t entries) { return index / entries % 2 == 0; }

}  // namespace weft::soft_efa
