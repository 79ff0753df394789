#pragma once

#include <optional>
#include <string_view>

#include "core/local_freelist.h"
#include "protocols/rdma/rndv_send.h"
#include "protocols/rma/stripe_scheduler.h"

namespace weft::rdma {

// Stripes rendezvous sends to one peer over its active paths. A stripe that was posted but not
// delivered is unconfirmed, and is written again only after the peer has reset the endpoint that it
// went to. Not thread-safe.
class RndvWriter : NonMovable {
 public:
  struct Stripe : StripeOp<Stripe> {
    static constexpr std::string_view kCall = "fi_writemsg";

    Stripe(RndvWriter& parent_writer, RndvSend& parent_rndv, std::span<std::byte> part,
           std::optional<uint64_t> data)
        : StripeOp(&OnCompletion, part),
          writer(parent_writer),
          rndv(parent_rndv),
          immediate(data) {}

    RndvWriter& writer;
    RndvSend& rndv;
    const std::optional<uint64_t> immediate;
    uint32_t crc = 0;
  };

  // State shared by all writers of one worker.
  struct Shared {
    // Whether any write may still land in a peer's memory.
    bool has_writes_in_flight() const;

    const WorkerResources& resources;
    LocalFreelist<Stripe> stripes;
    InflightStripes<Stripe> posted;
    size_t unconfirmed_sends = 0;
  };

  RndvWriter(Shared& shared, control::Peer& peer)
      : shared_(shared), peer_(peer), scheduler_(shared.resources, peer, shared.posted) {}

  // `rndv` must not be empty, and must fit the buffer of its CTS.
  void Add(RndvSend& rndv) {
    to_stripe_.Push(&rndv);
    shared_.resources.control_plane.Monitor(peer_);
  }
  // Stripes and posts as much as possible. Returns true if work remains.
  [[nodiscard]] bool Progress();
  // Requires `rndv.awaits_status`. Retries the unconfirmed ranges, unless the message did arrive or
  // the send has failed; then it completes the send.
  void OnWriteStatus(RndvSend& rndv, const WriteStatus& write_status);
  // Fails the owner's sends, except those whose stripes are all posted already.
  void Cancel(const RndvSend::Owner& owner, const absl::Status& reason);

  // The rail's data endpoint has closed, so its posted stripes become unconfirmed.
  static void OnEndpointReset(Shared& shared, uint8_t rail);
  // Fails every posted stripe. Every owner must have called Cancel.
  static void OnEndpointsClosed(Shared& shared, const absl::Status& reason);

 private:
  using StripeHandle = LocalFreelist<Stripe>::Handle;
  using UsableQueues = StripeScheduler<Stripe>::UsableQueues;

  static void OnCompletion(fabric::OpContext& context, size_t, const fabric::OpError* error);

  // Returns false if every path has a full backlog.
  bool StripeNextBatch(const UsableQueues& usable);
  // The immediate data for this batch's stripes, without their lengths.
  std::optional<Immediate> ImmediateFor(RndvSend& rndv, size_t size,
                                        const control::StripeSizes& stripe_sizes) const;
  void AddStripe(PathQueue<Stripe>& path_queue, RndvSend& rndv, size_t size,
                 std::optional<Immediate> immediate, Instant now);
  fabric::PostResult Post(Stripe& stripe);
  // `error` is OK for a stripe that an endpoint reset has cancelled.
  void MarkUnconfirmed(StripeHandle stripe, const absl::Status& error);
  void CountFailedAttempt(RndvSend& rndv);
  void DropStripe(StripeHandle stripe, const absl::Status& reason);
  void ReleaseStripe(StripeHandle stripe);
  static void CompleteIfDone(RndvSend& rndv);

  Shared& shared_;
  control::Peer& peer_;
  RingQueue<RndvSend*> to_stripe_;
  StripeScheduler<Stripe> scheduler_;
};

}  // namespace weft::rdma
