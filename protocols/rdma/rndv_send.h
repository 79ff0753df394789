#pragma once

#include <array>
#include <vector>

#include "protocols/base/comm.h"
#include "protocols/rdma/wire.h"
#include "protocols/rma/retry_policy.h"

namespace weft::rdma {

// A posted buffer of the peer, as its CTS record describes it.
struct Cts {
  uint32_t size;
  RecvId recv_id;
  bool on_gpu;
  // Indexed by the peer's rail.
  std::array<RemoteIov, control::kMaxRails> iovs;
};

// One message that is being written into a peer's buffer. It must not be moved or destroyed before
// OnRndvDone.
struct RndvSend {
  // These callbacks must not call the RndvWriter.
  class Owner {
   public:
    // No stripe is posted any more, and none can still land.
    virtual void OnRndvDone(RndvSend& rndv) = 0;
    // No stripe is posted, but some are unconfirmed. The owner queries the peer, and passes the
    // answer to RndvWriter::OnWriteStatus.
    virtual void OnRndvUnconfirmed(RndvSend& rndv) = 0;
    // Called only if checksums are on. The owner fills in `checksum.seq`.
    virtual void OnStripeDelivered(RndvSend& rndv, StripeChecksum checksum) = 0;

   protected:
    ~Owner() = default;
  };

  Owner& owner;
  Request& request;
  const std::span<std::byte> bytes;
  MrHandle& mr_handle;
  Cts cts;
  // The features agreed for the connection.
  const control::Features features;

  // The remaining fields are maintained by the RndvWriter.
  absl::Status failure;
  // The range to stripe next, and the ranges to write again after it.
  std::span<std::byte> unstriped = bytes;
  std::vector<std::span<std::byte>> to_retry;
  std::vector<std::span<std::byte>> unconfirmed;
  bool needs_fin = true;
  bool awaits_status = false;
  // The peer's rails that stripes were delivered to.
  control::RailSet delivered_rails = 0;
  uint32_t immediates_posted = 0;
  uint32_t immediates_delivered = 0;
  uint32_t unfinished_stripes = 0;
  RetryPolicy::Attempts attempts;
};

}  // namespace weft::rdma
