#pragma once

#include <array>
#include <vector>

#include "protocols/comm.h"
#include "protocols/rdma/wire.h"
#include "protocols/retries.h"

namespace weft::rdma {

// A peer's buffer.
struct Advert {
  uint32_t size;
  Slot slot;
  bool on_gpu;
  // By the peer's rail.
  std::array<Target, link::kMostRails> targets;
};

// One message on its way into an advertised buffer. It must not move or die until it has ended.
struct Write {
  // None of these may call the writer.
  class Owner {
   public:
    // No piece is with the provider any more, and none can still land.
    virtual void OnWriteEnded(Write& write) = 0;
    // None is with the provider, but some are in doubt. The owner finds out how the peer stands,
    // and then calls the writer's Resolve.
    virtual void OnWriteDoubted(Write& write) = 0;
    // Only with checksums. `sum` lacks its ordinal.
    virtual void OnPieceDelivered(Write& write, PieceSum sum) = 0;

   protected:
    ~Owner() = default;
  };

  Owner& owner;
  Request& request;
  const std::span<std::byte> bytes;
  Registration& memory;
  Advert advert;
  // Of its connection.
  const link::Features features;

  // The writer's.
  absl::Status failure;
  // The part that is to be cut into pieces next, and those to be cut after it.
  std::span<std::byte> uncut = bytes;
  std::vector<std::span<std::byte>> to_repeat;
  std::vector<std::span<std::byte>> doubted;
  bool needs_written = true;
  bool awaits_standing = false;
  // The peer's.
  link::RailSet delivered_over = 0;
  uint32_t immediates_posted = 0;
  uint32_t immediates_delivered = 0;
  uint32_t unfinished_pieces = 0;
  Retries::Attempts attempts;
};

}  // namespace weft::rdma
