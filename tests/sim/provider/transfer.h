#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "tests/sim/provider/heap.h"
#include "tests/sim/provider/personality.h"

namespace weft::sim {

// Whatever may outlive an endpoint or a transfer refers to it by number. Numbers start at 1.
enum class EndpointId : uint32_t {};
enum class TransferId : uint64_t {};

// All that an address says.
struct Place {
  int nic = 0;
  EndpointId endpoint{};
};

// The caller's memory for one operation.
struct LocalBuffer {
  struct Part {
    std::span<std::byte> bytes;
    void* descriptor = nullptr;
  };

  std::span<const Part> parts() const { return {storage.data(), count}; }

  std::array<Part, kMostParts> storage;
  size_t count = 0;
  size_t size = 0;
};

struct Receive {
  // FI_MSG or FI_TAGGED.
  uint64_t kind;
  LocalBuffer buffer;
  void* context;
  uint64_t tag;
  uint64_t ignored_bits;
  std::optional<EndpointId> only_from;
};

// What an atomic has beside its operand, which is its transfer's buffer.
struct AtomicTerms {
  fi_op op;
  uint64_t expected = 0;
  // Empty unless it fetches.
  LocalBuffer::Part old;
};

// A send, write, read or atomic, from its post until nothing more can come of it.
struct Transfer {
  enum class Stage {
    kTravelling,
    // A message that waits at its target for a receive.
    kUnmatched,
    // It has found one, and its bytes are still with the sender.
    kFetching,
    // A write or read that the target's NIC has accepted, and that has not touched memory yet.
    kLanding,
    kAcknowledging,
  };
  enum class Fate { kSucceeds, kLost, kUnconfirmed };

  bool is_message() const { return (kind & FI_SEND) != 0; }
  // Any atomic is one, even if it also fetches.
  bool is_write() const { return (kind & (FI_WRITE | FI_ATOMIC)) != 0; }

  // The flags of its completion, such as FI_TAGGED | FI_SEND.
  uint64_t kind = 0;
  Place source;
  Place target;
  fi_addr_t slot = 0;
  LocalBuffer buffer;
  // Takes the buffer's place once the caller may reuse that.
  std::optional<Vector<std::byte>> copy;
  void* context = nullptr;
  uint64_t tag = 0;
  std::optional<uint64_t> immediate;
  uint64_t remote_address = 0;
  uint64_t key = 0;
  std::optional<AtomicTerms> atomic;
  bool reports_success = true;
  bool awaits_delivery = false;
  bool in_order = false;

  TransferId id{};
  Stage stage = Stage::kTravelling;
  Fate fate = Fate::kSucceeds;
  int error = 0;
  // It still holds a place in its source's transmit queue.
  bool owed = true;
  // Its source has closed and taken the bytes back.
  bool abandoned = false;
  // Its target's address has been removed, so only the NIC still knows of it.
  bool dropped = false;
  // Its source has given it up, and it may land all the same.
  bool lingers = false;
  // A message that its target's NIC has accepted with the write before it, which has yet to land.
  bool acknowledged_early = false;
  std::optional<size_t> corrupt_at;
  uint64_t times_out_at = 0;

  // Transfers in one lane reach their target in the order of their posts. 0 is no lane.
  int lane = 0;
  TransferId follower{};
  bool behind_another = false;
  bool overdue = false;
};

}  // namespace weft::sim
