#include "tests/sim/provider/closing.h"

#include <algorithm>
#include <thread>

#include "tests/sim/provider/connections.h"
#include "tests/sim/provider/delivery.h"
#include "tests/sim/provider/queue.h"

namespace weft::sim {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::nanoseconds kShortestPause = std::chrono::microseconds(1);
constexpr std::chrono::nanoseconds kLongestPause = std::chrono::milliseconds(10);
// CXIP_REQ_CLEANUP_TO.
constexpr auto kLongestCloseOnCxi = std::chrono::seconds(3);
// efa has no close timeout of its own. This models the NIC's timeout if the test has set none.
constexpr auto kLongestCloseOnEfa = std::chrono::seconds(40);

// On efa, an unexpected message that waits at its target holds no packet in the NIC.
bool HasOutstandingOperations(const Endpoint& endpoint) {
  return std::ranges::any_of(endpoint.outgoing, [](const auto& entry) {
    const Transfer::Stage stage = entry.second->stage;
    return Rules().family == Family::kCxi || stage == Transfer::Stage::kTravelling ||
           stage == Transfer::Stage::kAcknowledging;
  });
}

std::chrono::nanoseconds LongestClose() {
  if (Rules().family == Family::kCxi) return kLongestCloseOnCxi;
  if (!Rules().has_efa_protocols() || Release() >= FI_VERSION(2, 5)) return {};
  return TheWorld().limits.nic_timeout ? std::chrono::hours(24) : kLongestCloseOnEfa;
}

// Models efa_rdm_ep_wait_send and cxi's txc_cleanup. The endpoint keeps receiving meanwhile.
void AwaitOutstandingOperations(Endpoint& endpoint) {
  const std::chrono::nanoseconds longest = LongestClose();
  if (longest == std::chrono::nanoseconds() || !HasOutstandingOperations(endpoint)) return;
  const auto deadline = steady_clock::now() + longest;
  // efa holds the domain's lock meanwhile. cxi holds only the endpoint's.
  const int holds_domain = Rules().family == Family::kEfa ? 1 : 0;
  endpoint.domain->blocking_closes += holds_domain;
  for (auto pause = kShortestPause;; pause = std::min(pause + pause / 4, kLongestPause)) {
    TheWorld().network.Advance();
    ServeInbox(*endpoint.receive_queue);
    if (!HasOutstandingOperations(endpoint) || steady_clock::now() >= deadline) break;
    SleepUnlocked(pause);
  }
  endpoint.domain->blocking_closes -= holds_domain;
  for (const auto& [id, transfer] : endpoint.outgoing) {
    endpoint.has_unanswered_dropped_operation |=
        transfer->dropped && TheWorld().network.IsSilenced(*transfer);
  }
}

void CheckForCrashOnEfa(const Endpoint& endpoint) {
  if (endpoint.has_orphaned_message) {
    Reject(FI_EINVAL, "the provider crashes, as a message from a removed peer is released twice");
  }
  if (endpoint.has_unanswered_dropped_operation && Release() < FI_VERSION(2, 2)) {
    Reject(FI_EINVAL, "the provider crashes, as the NIC gives up on a packet to a removed peer");
  }
  if (!Rules().bare) {
    if (Release() >= FI_VERSION(2, 1) || endpoint.matched.empty()) return;
    Reject(FI_EINVAL, "the provider crashes, as an endpoint closes under a half-received message");
    return;
  }
  if (Release() < FI_VERSION(2, 3) || Release() >= FI_VERSION(2, 5)) return;
  for (const Queue* queue : {endpoint.transmit_queue.get(), endpoint.receive_queue.get()}) {
    if (!queue->error_announced || queue->entries.front().endpoint != endpoint.place.endpoint)
      continue;
    Reject(FI_EINVAL, "the provider crashes, as an endpoint closes with an error entry half read");
    return;
  }
}

// With emulated RMA, a caller cannot know whether the provider has internal operations pending.
bool IsAbandoned(const Endpoint& endpoint) {
  return (endpoint.unsafe_to_close || Rules().emulates_rma) && endpoint.addresses->slots.empty() &&
         endpoint.domain->by_key.empty();
}

template <typename T>
void DestroyIfUnused(T* object) {
  const std::unique_ptr<T> owned(object != nullptr && object->users == 0 ? object : nullptr);
}

void DestroyWithDomain(Endpoint* endpoint) {
  AddressVector* addresses = endpoint->addresses.get();
  Queue* queue = endpoint->transmit_queue.get();
  EventQueue* events = endpoint->events.get();
  Domain* domain = endpoint->domain.get();
  Fabric* fabric = domain->fabric.get();
  Withdraw(*endpoint);
  DestroyIfUnused(endpoint);
  DestroyIfUnused(addresses);
  DestroyIfUnused(queue);
  DestroyIfUnused(events);
  DestroyIfUnused(domain);
  DestroyIfUnused(fabric);
}

}  // namespace

void CloseAbandoned() {
  if (!Rules().has_efa_protocols() || Release() >= FI_VERSION(2, 2)) return;
  Vector<Endpoint*> abandoned;
  for (const auto& [id, endpoint] : TheWorld().endpoints) {
    if (IsAbandoned(*endpoint)) abandoned.push_back(endpoint);
  }
  for (Endpoint* endpoint : abandoned) DestroyWithDomain(endpoint);
}

void BeforeClosing(Endpoint& endpoint) {
  if (IsOn(Hazard::kBlockingClose)) AwaitOutstandingOperations(endpoint);
  if (Rules().connects) Disconnect(endpoint);
  if (IsOn(Hazard::kUnsafeClose) && Rules().family == Family::kEfa) CheckForCrashOnEfa(endpoint);
}

void AwaitDomain(const Domain& domain) {
  for (auto pause = kShortestPause; domain.blocking_closes.load(std::memory_order_relaxed) != 0;
       pause = std::min(2 * pause, kLongestPause)) {
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace weft::sim
