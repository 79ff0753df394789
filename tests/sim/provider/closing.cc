#include "tests/sim/provider/closing.h"

#include <algorithm>
#include <thread>

#include "tests/sim/provider/completion_queue.h"
#include "tests/sim/provider/connections.h"
#include "tests/sim/provider/delivery.h"

namespace weft::sim {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::nanoseconds kMinBackoff = std::chrono::microseconds(1);
constexpr std::chrono::nanoseconds kMaxBackoff = std::chrono::milliseconds(10);
// CXIP_REQ_CLEANUP_TO.
constexpr auto kCxiCloseTimeout = std::chrono::seconds(3);
// efa has no close timeout of its own. This models the NIC's timeout if the test has set none.
constexpr auto kEfaCloseTimeout = std::chrono::seconds(40);

// On efa, an unexpected message that waits at its target holds no packet in the NIC.
bool HasOutstandingOperations(const Endpoint& endpoint) {
  return std::ranges::any_of(endpoint.outgoing, [](const auto& entry) {
    const Transfer::Stage stage = entry.second->stage;
    return Model().family == Family::kCxi || stage == Transfer::Stage::kInFlight ||
           stage == Transfer::Stage::kAcknowledging;
  });
}

std::chrono::nanoseconds CloseTimeout() {
  if (Model().family == Family::kCxi) return kCxiCloseTimeout;
  if (!Model().has_efa_protocols() || SimulatedRelease() >= FI_VERSION(2, 5)) return {};
  return State().limits.nic_timeout ? std::chrono::hours(24) : kEfaCloseTimeout;
}

// Models efa_rdm_ep_wait_send and cxi's txc_cleanup. The endpoint keeps receiving meanwhile.
void AwaitOutstandingOperations(Endpoint& endpoint) {
  const std::chrono::nanoseconds timeout = CloseTimeout();
  if (timeout == std::chrono::nanoseconds() || !HasOutstandingOperations(endpoint)) return;
  const auto deadline = steady_clock::now() + timeout;
  // efa holds the domain's lock meanwhile. cxi holds only the endpoint's.
  const int holds_domain = Model().family == Family::kEfa ? 1 : 0;
  endpoint.domain->blocking_closes += holds_domain;
  for (auto backoff = kMinBackoff;; backoff = std::min(backoff + backoff / 4, kMaxBackoff)) {
    State().network.Advance();
    ProgressEmulatedRma(*endpoint.rx_cq);
    if (!HasOutstandingOperations(endpoint) || steady_clock::now() >= deadline) break;
    SleepUnlocked(backoff);
  }
  endpoint.domain->blocking_closes -= holds_domain;
  for (const auto& [id, transfer] : endpoint.outgoing) {
    endpoint.has_unanswered_dropped_operation |=
        transfer->dropped && State().network.IsOnSilentPath(*transfer);
  }
}

void CheckForCrashOnEfa(const Endpoint& endpoint) {
  if (endpoint.has_orphaned_message) {
    Reject(FI_EINVAL, "the provider crashes, as a message from a removed peer is released twice");
  }
  if (endpoint.has_unanswered_dropped_operation && SimulatedRelease() < FI_VERSION(2, 2)) {
    Reject(FI_EINVAL, "the provider crashes, as the NIC gives up on a packet to a removed peer");
  }
  if (!Model().is_direct) {
    if (SimulatedRelease() >= FI_VERSION(2, 1) || endpoint.matched.empty()) return;
    Reject(FI_EINVAL, "the provider crashes, as an endpoint closes under a half-received message");
    return;
  }
  if (SimulatedRelease() < FI_VERSION(2, 3) || SimulatedRelease() >= FI_VERSION(2, 5)) return;
  for (const CompletionQueue* cq : {endpoint.tx_cq.get(), endpoint.rx_cq.get()}) {
    if (!cq->eavail_returned || cq->entries.front().endpoint != endpoint.address.endpoint) continue;
    Reject(FI_EINVAL, "the provider crashes, as an endpoint closes with an error entry half read");
    return;
  }
}

// With emulated RMA, a caller cannot know whether the provider has internal operations pending.
bool IsAbandoned(const Endpoint& endpoint) {
  return (endpoint.unsafe_to_close || Model().emulates_rma) && endpoint.av->entries.empty() &&
         endpoint.domain->by_key.empty();
}

template <typename T>
void DestroyIfUnused(T* object) {
  const std::unique_ptr<T> owned(object != nullptr && object->users == 0 ? object : nullptr);
}

void DestroyWithDomain(Endpoint* endpoint) {
  AddressVector* av = endpoint->av.get();
  CompletionQueue* cq = endpoint->tx_cq.get();
  EventQueue* eq = endpoint->eq.get();
  Domain* domain = endpoint->domain.get();
  Fabric* fabric = domain->fabric.get();
  AbortTraffic(*endpoint);
  DestroyIfUnused(endpoint);
  DestroyIfUnused(av);
  DestroyIfUnused(cq);
  DestroyIfUnused(eq);
  DestroyIfUnused(domain);
  DestroyIfUnused(fabric);
}

}  // namespace

void CloseAbandoned() {
  if (!Model().has_efa_protocols() || SimulatedRelease() >= FI_VERSION(2, 2)) return;
  Vector<Endpoint*> abandoned;
  for (const auto& [id, endpoint] : State().endpoints) {
    if (IsAbandoned(*endpoint)) abandoned.push_back(endpoint);
  }
  for (Endpoint* endpoint : abandoned) DestroyWithDomain(endpoint);
}

void BeforeClosing(Endpoint& endpoint) {
  if (IsEnabled(Hazard::kBlockingClose)) AwaitOutstandingOperations(endpoint);
  if (Model().connection_oriented) Disconnect(endpoint);
  if (IsEnabled(Hazard::kUnsafeClose) && Model().family == Family::kEfa)
    CheckForCrashOnEfa(endpoint);
}

void AwaitDomain(const Domain& domain) {
  for (auto backoff = kMinBackoff; domain.blocking_closes.load(std::memory_order_relaxed) != 0;
       backoff = std::min(2 * backoff, kMaxBackoff)) {
    std::this_thread::sleep_for(backoff);
  }
}

}  // namespace weft::sim
