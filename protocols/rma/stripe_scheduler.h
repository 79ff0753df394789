#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/check.h"
#include "core/inflight_set.h"
#include "core/ring_queue.h"
#include "protocols/base/protocol.h"
#include "protocols/control/stripes.h"
#include "protocols/rma/retry_policy.h"

namespace weft {

// One path, and the stripes assigned to it that are not posted yet.
template <typename Stripe>
struct PathQueue {
  control::Path& path;
  control::RateEstimator rate;
  control::PostBackoff backoff;
  RingQueue<typename Freelist<Stripe>::Handle> unposted;
};

// The base class of a stripe: one RMA read, write or atomic over one path.
template <typename Stripe>
struct StripeOp : fabric::OpContext {
  control::Path& path() const { return queue->path; }
  const fabric::AddressVector::AvEntry& posted_av_entry() const {
    if (!av_entry) CheckFailed("the stripe has been posted", std::source_location::current());
    return *av_entry;
  }

  const std::span<std::byte> bytes;
  PathQueue<Stripe>* queue = nullptr;
  // Set when posted. Keeps the address in the AV, as the path may move to a new remote endpoint
  // before the stripe completes.
  std::optional<fabric::AddressVector::AvEntry> av_entry;
  Instant assigned_at;
  control::Epoch epoch{};
  RetryPolicy::Generation generation{};
  uint32_t index = 0;

 private:
  friend Stripe;
  StripeOp(Handler on_completion, std::span<std::byte> part)
      : OpContext(on_completion), bytes(part) {}
};

// A worker's posted stripes, by local rail.
template <typename Stripe>
using InflightStripes = std::array<InflightSet<Stripe>, control::kMaxRails>;

// Spreads stripes over one peer's active paths, and keeps the PathWriteStats from which the control
// plane detects failing paths. A stripe that is not posted yet can move to another path freely. Not
// thread-safe.
template <typename Stripe>
class StripeScheduler : NonMovable {
 public:
  using Handle = Freelist<Stripe>::Handle;
  using UsableQueues = absl::InlinedVector<PathQueue<Stripe>*, control::kMaxRails>;
  struct Batch {
    size_t size;
    // In the order of the usable queues.
    control::StripeSizes stripe_sizes;
  };

  StripeScheduler(const WorkerResources& resources, control::Peer& peer,
                  InflightStripes<Stripe>& posted)
      : resources_(resources), peer_(peer), posted_(posted) {}

  // Returns the queues that can take stripes now, and moves the other queues' stripes to them.
  // Skips a path that is backing off, is being reset, or is failing while another is not.
  UsableQueues SelectQueues() {
    const auto failing = [](const control::Path* path) { return path->write_stats.failing(); };
    UsableQueues usable;
    if (peer_.failure) return usable;
    for (control::Path* path : peer_.active_paths) {
      const control::PathWriteStats& write_stats = path->write_stats;
      if (write_stats.failures != 0 &&
          (Clock::now() < write_stats.retry_at ||
           (write_stats.failing() && !std::ranges::all_of(peer_.active_paths, failing)))) {
        continue;
      }
      if (resources_.control_plane.endpoint_reset().AllowsWrites(peer_, *path))
        usable.push_back(&QueueFor(*path));
    }
    for (const auto& queue : queues_) {
      if (!queue->unposted.empty()) Reroute(*queue, usable);
    }
    return usable;
  }

  // Returns how to stripe the next part of `left` bytes, or nothing if all paths are at
  // kMaxBacklog.
  std::optional<Batch> NextBatch(const UsableQueues& usable, size_t left) const {
    const size_t paths = usable.size();
    const size_t size = std::min(left, paths * kBatchBytesPerPath);
    if (paths == 1) return Batch{size, {size}};
    std::array<control::PathLoad, control::kMaxRails> all_loads{};
    const auto loads = std::span(all_loads).first(paths);
    for (size_t i = 0; i < paths; ++i) loads[i] = usable[i]->rate.load();
    if (std::ranges::min(loads, {}, &control::PathLoad::backlog).backlog >= kMaxBacklog)
      return std::nullopt;
    return Batch{size, control::ComputeStripes(size, resources_.settings.min_stripe_size, loads)};
  }

  static void Assign(PathQueue<Stripe>& queue, Handle stripe, Instant now) {
    stripe->queue = &queue;
    stripe->assigned_at = now;
    if (queue.path.write_stats.stripes++ == 0) queue.path.write_stats.last_progress = now;
    queue.rate.OnAssigned(stripe->bytes.size(), now);
    queue.unposted.Push(std::move(stripe));
  }

  // Calls `post` on the queue's stripes in order. `post` returns the provider's result, or nothing
  // if it has withdrawn the stripe instead.
  template <typename Poster>
  void Post(PathQueue<Stripe>& queue, Poster post) {
    control::Path& path = queue.path;
    InflightSet<Stripe>& posted = posted_[path.rails.local];
    while (!queue.unposted.empty() &&
           posted.size() < MaxWritesInFlight(resources_.settings.cq_size) &&
           queue.backoff.AllowsNow()) {
      const std::optional<fabric::PostResult> result = post(queue.unposted.front());
      if (result && !result->posted()) return OnPostFailed(queue, *result);
      Handle handle = queue.unposted.Pop();
      if (!result) continue;
      queue.backoff.OnAccepted();
      Stripe& stripe = posted.Add(std::move(handle));
      stripe.av_entry.emplace(path.data_av_entry());
      stripe.epoch = peer_.remote[path.rails.remote].epoch;
      stripe.generation = retry_policy_.generation();
      path.write_stats.max_posted_size =
          std::max(path.write_stats.posted++ == 0 ? 0 : path.write_stats.max_posted_size,
                   static_cast<uint32_t>(stripe.bytes.size()));
    }
  }

  // For a posted stripe that the provider has released. The stripe stays assigned to its path.
  Handle RemovePosted(Stripe& stripe) {
    control::Path& path = stripe.path();
    if (--path.write_stats.posted == 0) path.write_stats.abandoned = false;
    return posted_[path.rails.local].Remove(stripe);
  }

  // Exactly one of these two must follow each Assign.
  void OnDelivered(Stripe& stripe) {
    const Instant now = Clock::now();
    stripe.queue->rate.OnDelivered(stripe.bytes.size(), now);
    telemetry::RailSample& rail = resources_.stats.rail(stripe.path().rails.local);
    rail.counts.sent.Add(stripe.bytes.size());
    rail.latency.Add(now - stripe.assigned_at);
    stripe.path().write_stats.last_progress = now;
    stripe.path().write_stats.OnDelivered();
    retry_policy_.OnDelivered();
    --stripe.path().write_stats.stripes;
  }
  static void OnWithdrawn(Stripe& stripe) {
    stripe.queue->rate.OnWithdrawn(stripe.bytes.size());
    --stripe.path().write_stats.stripes;
  }

  // Counts a stripe that has failed, or that an endpoint reset has taken back.
  void OnUnconfirmed(const Stripe& stripe, const absl::Status& error) const {
    if (!error.ok()) resources_.stats.OnProviderError(peer_, stripe.path().rails.local, error);
    if (!peer_.failure) resources_.stats.OnRetry(peer_, stripe.path(), stripe.bytes.size());
  }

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
  // A huge transfer is striped in batches of this much per path, because the paths' rates may
  // change, and only a stripe's completion shows that its path is alive.
  static constexpr size_t kBatchBytesPerPath = size_t{4} << 20;
  // No batch is started while every path has this many bytes outstanding.
  static constexpr size_t kMaxBacklog = 2 * kBatchBytesPerPath;

  PathQueue<Stripe>& QueueFor(control::Path& path) {
    for (const auto& queue : queues_) {
      if (&queue->path == &path) return *queue;
    }
    return *queues_.emplace_back(std::make_unique<PathQueue<Stripe>>(PathQueue<Stripe>{path}));
  }

  static void Reroute(PathQueue<Stripe>& from, const UsableQueues& usable) {
    if (usable.empty() || std::ranges::count(usable, &from) != 0) return;
    const auto backlog = [](const auto* queue) { return queue->rate.load().backlog; };
    while (!from.unposted.empty()) {
      OnWithdrawn(*from.unposted.front());
      Assign(*std::ranges::min(usable, {}, backlog), from.unposted.Pop(), Clock::now());
    }
  }

  void OnPostFailed(PathQueue<Stripe>& queue, fabric::PostResult result) {
    queue.backoff.OnRefused(Clock::now());
    if (result.busy()) return;
    // A link that is down causes such errors, and may come back, so the stripe stays queued.
    peer_.last_error =
        resources_.rails[queue.path.rails.local]->data().Error(Stripe::kCall, result);
    resources_.stats.OnProviderError(peer_, queue.path.rails.local, peer_.last_error);
    queue.path.write_stats.MarkFailing();
  }

  const WorkerResources& resources_;
  control::Peer& peer_;
  InflightStripes<Stripe>& posted_;
  RetryPolicy retry_policy_;
  std::vector<std::unique_ptr<PathQueue<Stripe>>> queues_;
};

}  // namespace weft
