#pragma once

#include <memory>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "core/freelist.h"
#include "protocols/sendrecv/discard_buffer.h"
#include "protocols/sendrecv/peer_state.h"
#include "protocols/sendrecv/tagged_request.h"
#include "protocols/sendrecv/wire.h"

namespace weft::sendrecv {

// State shared by all comms of one worker.
class SharedState : NonMovable {
 public:
  SharedState(const WorkerResources& worker_resources, const ConnParams& local_params,
              Freelist<TaggedRequest> request_pool, std::shared_ptr<DiscardBuffer> overflow_buffer)
      : resources(worker_resources),
        endpoint(worker_resources.rails.first().data()),
        // Report early enough that the sender still has credits while the report is in flight.
        receives_per_report(static_cast<int32_t>(std::max(local_params.credits * 3 / 4, 1U))),
        min_direct_receive_size(endpoint.nic().profile.truncation_is_harmful
                                    ? std::max(local_params.max_unexpected_size, 1U)
                                    : 1),
        max_posted_receives(endpoint.nic().profile.max_posted_receives),
        overflow(std::move(overflow_buffer)),
        request_pool_(std::move(request_pool)),
        request_cache_(request_pool_) {}

  Freelist<TaggedRequest>::Cache& request_cache() { return request_cache_; }
  absl::Status allocation_failure() const { return request_pool_.growth_failure(); }

  absl::StatusOr<std::shared_ptr<DiscardBuffer>> GetDiscardBuffer(size_t size) {
    std::shared_ptr<DiscardBuffer> discard =
        size <= overflow->size() ? overflow : largest_discard_.lock();
    if (discard == nullptr || discard->size() < size) {
      WEFT_ASSIGN_OR_RETURN(discard, DiscardBuffer::Create(endpoint.registrar(), size));
      largest_discard_ = discard;
    }
    return discard;
  }

  void ScheduleReport(const std::shared_ptr<PeerState>& peer_state) {
    if (!std::exchange(peer_state->report_scheduled, true)) deferred_reports.Add(peer_state);
  }

  const WorkerResources& resources;
  fabric::Endpoint& endpoint;
  const int32_t receives_per_report;
  // A smaller receive is extended by `overflow`, which fits any message sent on a credit.
  const uint32_t min_direct_receive_size;
  const uint64_t max_posted_receives;
  const std::shared_ptr<DiscardBuffer> overflow;

  // Requests that are queued or posted to the provider.
  size_t unfinished_requests = 0;
  size_t queued_requests = 0;
  // The tag prefixes that receivers are using.
  absl::flat_hash_set<uint64_t> tag_prefixes;
  DeferredQueue<Comm*> deferred_comms{resources.engine.deferred_count()};
  DeferredQueue<std::shared_ptr<PeerState>> deferred_reports{resources.engine.deferred_count()};

 private:
  std::weak_ptr<DiscardBuffer> largest_discard_;
  Freelist<TaggedRequest> request_pool_;
  Freelist<TaggedRequest>::Cache request_cache_;
};

}  // namespace weft::sendrecv
