#pragma once

#include "protocols/base/comm.h"
#include "protocols/rdma/wire.h"
#include "protocols/rma/transfer.h"

namespace weft::rdma {

// A posted buffer of the peer, as its CTS record describes it.
struct Cts {
  uint32_t size;
  RecvId recv_id;
  bool on_gpu;
  control::PerRail<control::RemoteRail, RemoteIov> iovs;
};

// One message that is being written into a peer's buffer. It must not be moved or destroyed before
// OnRndvDone.
struct RndvSend : rma::Transfer {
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

  RndvSend(Owner& sender, Request& send, MrHandle& source, const Cts& target,
           control::Features agreed)
      : owner(sender), request(send), mr_handle(source), cts(target), features(agreed) {}

  Owner& owner;
  Request& request;
  MrHandle& mr_handle;
  Cts cts;
  // The features agreed for the connection.
  const control::Features features;

  // The remaining fields are maintained by the RndvWriter.
  bool needs_fin = true;
  control::RailSet<control::RemoteRail> delivered_rails;
  uint32_t immediates_posted = 0;
  uint32_t immediates_delivered = 0;
};

}  // namespace weft::rdma
