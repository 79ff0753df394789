#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/inflight_set.h"
#include "protocols/base/worker_resources.h"
#include "protocols/rma/stripe.h"

namespace weft::rma {

// A worker's posted stripes, by local rail.
using PostedStripes = control::PerRail<control::LocalRail, InflightSet<Stripe>>;

// Spreads stripes over one peer's active paths, and tells each path's PathHealth what becomes of
// them. A stripe that is not posted yet can move to another path freely. Not thread-safe.
class StripeScheduler : NonMovable {
 public:
  using UsableQueues = absl::InlinedVector<PathQueue*, control::kMaxRails>;

  struct Batch {
    size_t size;
    // In the order of the usable queues.
    control::StripeSizes stripe_sizes;
  };

  StripeScheduler(const WorkerResources& resources, control::Peer& peer, PostedStripes& posted)
      : resources_(resources), peer_(peer), posted_(posted) {}

  // Returns the queues that can take stripes now, and moves the other queues' stripes to them.
  // Skips a path that is backing off, is being reset, or is failing while another is not.
  UsableQueues SelectQueues();
  // Returns how to stripe the next part of `left` bytes, or nothing if no path has room.
  std::optional<Batch> NextBatch(const UsableQueues& usable, size_t left) const;
  static void Assign(PathQueue& queue, StripeHandle stripe, Instant now);

  bool CanPost(const PathQueue& queue) const;
  // Both are about the first stripe of `queue`.
  void OnPosted(PathQueue& queue);
  void OnPostFailed(PathQueue& queue, std::string_view call, fabric::PostResult result);
  // For a posted stripe that the provider has released. The stripe stays assigned to its path.
  StripeHandle RemovePosted(Stripe& stripe);

  // Exactly one of these two must follow each Assign.
  void OnDelivered(Stripe& stripe);
  static void OnWithdrawn(Stripe& stripe);

  RetryPolicy& retry_policy() { return retry_policy_; }
  bool has_unposted() const {
    return std::ranges::any_of(queues_, [](const auto& each) { return !each->unposted.empty(); });
  }
  // Calls `withdraw` on each unposted stripe, and removes those for which it returns true.
  template <typename Predicate>
  void WithdrawIf(Predicate withdraw) {
    for (const auto& queue : queues_) queue->unposted.EraseIf(withdraw);
  }

 private:
  PathQueue& QueueFor(control::Path& path);
  static void Reroute(PathQueue& from, const UsableQueues& usable);

  const WorkerResources& resources_;
  control::Peer& peer_;
  PostedStripes& posted_;
  RetryPolicy retry_policy_;
  std::vector<std::unique_ptr<PathQueue>> queues_;
};

}  // namespace weft::rma
