#pragma once

#include <array>
#include <vector>

#include "protocols/comm.h"
#include "protocols/rdma/wire.h"
#include "protocols/retries.h"

namespace weft::rdma {

// A posted buffer of the peer, as its CTS record describes it.
struct Advert {
  uint32_t size;
  Slot slot;
  bool on_gpu;
  // Indexed by the peer's rail.
  std::array<Target, link::kMostRails> targets;
};

// One message that is being written into a peer's buffer. It must not be moved or destroyed before
// OnRndvDone.
struct Write {
  // These callbacks must not call the RndvWriter.
  class Owner {
   public:
    // No stripe is posted any more, and none can still land.
    virtual void OnWriteEnded(Write& write) = 0;
    // No stripe is posted, but some are unconfirmed. The owner queries the peer, and passes the
    // answer to RndvWriter::OnWriteStatus.
    virtual void OnWriteDoubted(Write& write) = 0;
    // Called only if checksums are on. The owner fills in `checksum.seq`.
    virtual void OnPieceDelivered(Write& write, PieceSum sum) = 0;

   protected:
    ~Owner() = default;
  };

  Owner& owner;
  Request& request;
  const std::span<std::byte> bytes;
  Registration& memory;
  Advert advert;
  // The features agreed for the connection.
  const link::Features features;

  // The remaining fields are maintained by the RndvWriter.
  absl::Status failure;
  // The range to stripe next, and the ranges to write again after it.
  std::span<std::byte> uncut = bytes;
  std::vector<std::span<std::byte>> to_repeat;
  std::vector<std::span<std::byte>> doubted;
  bool needs_written = true;
  bool awaits_standing = false;
  // The peer's rails that stripes were delivered to.
  link::RailSet delivered_over = 0;
  uint32_t immediates_posted = 0;
  uint32_t immediates_delivered = 0;
  uint32_t unfinished_pieces = 0;
  Retries::Attempts attempts;
};

}  // namespace weft::rdma
