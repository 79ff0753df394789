#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/local_freelist.h"
#include "protocols/onesided/op.h"
#include "protocols/onesided/record_writer.h"
#include "protocols/rma/stripe_scheduler.h"

namespace weft::onesided {

// Posts one peer's puts, gets and atomics to the NICs, striped over the peer's active paths.
//
// A stripe that was posted but not delivered is unconfirmed. Its operation then asks the peer to
// reset the endpoint that the stripe went to, and queries the region's rkey. Once the reply
// arrives, no stripe can land any more, and the operation restarts. It fails instead if the region
// is gone, or if it is an atomic, which may have been applied. If the provider ignores bad keys,
// every operation also queries the rkey before it first starts.
class RmaInitiator : NonMovable {
 public:
  struct Stripe : StripeOp<Stripe> {
    static constexpr std::string_view kCall = "posting a read, write or atomic";

    Stripe(RmaInitiator& parent_initiator, Op& parent_op, std::span<std::byte> part, size_t start)
        : StripeOp(&OnCompletion, part),
          initiator(parent_initiator),
          op(&parent_op),
          offset(start) {}

    RmaInitiator& initiator;
    // Null once the operation has failed, on a provider that cannot cancel the stripe.
    Op* op;
    const size_t offset;
    // The write has completed locally, and a readback has to show that it has landed.
    bool write_completed = false;
  };

  // State shared by all initiators of one worker.
  struct Shared {
    bool any_posted() const;

    const WorkerResources& resources;
    LocalFreelist<Stripe> stripes;
    InflightStripes<Stripe> posted;
    // Set if a write's completion does not show that it has landed, so that a read must follow it.
    // Peers read the first word of this region, and our reads go to the second.
    const Region* readback_region = nullptr;
  };

  class Owner : public OpOwner {
   public:
    // Progress must be called after this poll.
    virtual void OnRmaHasWork() = 0;

   protected:
    ~Owner() = default;
  };

  RmaInitiator(Shared& shared, RecordWriter& records, Owner& owner)
      : shared_(shared),
        records_(records),
        owner_(owner),
        scheduler_(shared.resources, records.peer(), shared.posted) {}

  absl::Status SetConnParams(std::span<const std::byte> conn_params);

  void Add(Op& op);
  // Stripes and posts as much as possible. Returns true if work remains.
  [[nodiscard]] bool Progress();
  void OnRkeyReply(const control::Record& record);

  // Fails each operation as soon as none of its stripes is posted.
  void Fail(const absl::Status& reason);
  // Gives up on a lost peer's posted stripes, which some providers never complete.
  void AbandonPosted();
  bool has_stripes() const { return stripe_count_ != 0; }
  // A change in this count shows the liveness monitor that the peer is alive.
  uint32_t stripes_delivered() const { return stripes_delivered_; }

  // The rail's data endpoint has closed, so its posted stripes become unconfirmed.
  static void OnEndpointReset(Shared& shared, uint8_t rail);

 private:
  using StripeHandle = LocalFreelist<Stripe>::Handle;
  using UsableQueues = StripeScheduler<Stripe>::UsableQueues;

  static void OnCompletion(fabric::OpContext& context, size_t, const fabric::OpError* error);

  void QueryRkey(Op& op, SendUrgency urgency);
  void Start(Op& op);
  // Both return false if the operation has to wait for a path.
  bool StripeTransfer(Op& op, const UsableQueues& usable);
  bool QueueAtomic(Op& op, const UsableQueues& usable);
  void AddStripe(PathQueue<Stripe>& path_queue, Op& op, std::span<std::byte> bytes);
  // When it returns false, `op` has failed or has `needs_rkey` set.
  bool CanUsePath(Op& op, const control::Path& path);
  fabric::PostResult Post(Stripe& stripe);
  // Posts the read that confirms a write. Returns false if the provider is busy.
  bool PostReadback(Stripe& stripe);
  // `error` is OK for a stripe that an endpoint reset has cancelled.
  void MarkUnconfirmed(StripeHandle stripe, const absl::Status& error);
  absl::Status CheckRetry(Op& op);
  void DropStripe(StripeHandle stripe);
  void ReleaseStripe(StripeHandle stripe);
  void CompleteIfDone(Op& op);

  Shared& shared_;
  RecordWriter& records_;
  Owner& owner_;
  StripeScheduler<Stripe> scheduler_;
  RingQueue<Op*> to_stripe_;
  RingQueue<Op*> awaiting_rkeys_;
  // Stripes whose write has completed and whose readback is not yet posted. They may still land, so
  // they count as posted: an endpoint reset waits for them, or marks them unconfirmed.
  std::vector<Stripe*> awaiting_readback_;
  // Rkeys from replies, which replace the callers' outdated copies after an endpoint reset.
  absl::flat_hash_map<RegionId, Rkey> rkey_cache_;
  std::unique_ptr<const Rkey> peer_readback_rkey_;
  absl::Status failure_;
  size_t stripe_count_ = 0;
  uint32_t stripes_delivered_ = 0;
};

}  // namespace weft::onesided
