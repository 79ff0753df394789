#include "tests/sim/provider/connections.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/sim/provider/delivery.h"

namespace weft::sim {
namespace {

// VERBS_RESOLVE_TIMEOUT.
constexpr auto kResolveTimeout = std::chrono::seconds(2);
// On Soft-RoCE a rail of two endpoints pins 68 MiB, and 4 MiB more for each peer.
constexpr size_t kPoolsOfEndpoint = size_t{34} << 20;
constexpr size_t kPoolOfConnection = size_t{2} << 20;
constexpr size_t kSharedReceiveQueue = size_t{68} << 20;
// The completions that rxm_ep_do_progress handles before it may check connection events.
constexpr size_t kBatch = 32;

bool PinPools(Endpoint& endpoint, AddressVector::Slot& slot) {
  if (slot.has_pool) return true;
  const size_t bytes = kPoolOfConnection + (endpoint.pinned == 0 ? kPoolsOfEndpoint : 0);
  if (!Pin(*endpoint.domain, bytes)) return false;
  endpoint.pinned += bytes;
  slot.has_pool = true;
  return true;
}

// Destroying a queue pair takes system calls, and the NIC keeps receiving meanwhile.
void LetTrafficArrive() {
  SleepUnlocked(std::chrono::microseconds(100));
  for (uint32_t poll = 0; poll <= TheWorld().faults.longest_delay_polls; ++poll) {
    TheWorld().network.Advance();
  }
}

// rxm_close_conn frees the queue pair, and then reposts to it the buffer of each unread message.
void CheckForUnread(const Endpoint& endpoint, std::optional<EndpointId> peer, size_t handled,
                    const char* occasion) {
  const auto unread = [&](const Queue::Arrival& arrival) {
    if (arrival.target != endpoint.place.endpoint) return false;
    if (handled == 0) return arrival.source == peer.value_or(arrival.source);
    --handled;
    return false;
  };
  if (std::ranges::none_of(endpoint.receive_queue->arrivals, unread)) return;
  Reject(FI_EINVAL, "the provider crashes, as %s with completions unread", occasion);
}

}  // namespace

bool UsesSharedReceiveQueue(const fi_info& info) {
  const char* name = info.fabric_attr->prov_name;
  return Rules().connects &&
         IsTrue("FI_OFI_RXM_USE_SRX", name != nullptr && strcasestr(name, "tcp") != nullptr);
}

bool PinReceiveQueue(Endpoint& endpoint) {
  if (!endpoint.shares_receive_queue) return true;
  if (!Pin(*endpoint.domain, kSharedReceiveQueue)) return false;
  endpoint.pinned = kSharedReceiveQueue;
  return true;
}

// The first post to a peer only starts the connection. Posts to a closed peer always get
// -FI_EAGAIN.
int Connect(Endpoint& endpoint, fi_addr_t peer) {
  AddressVector::Slot& slot = endpoint.addresses->slots.at(peer);
  if (endpoint.shares_receive_queue && !endpoint.domain->allows_shared_receive_queue)
    return -FI_ENODATA;
  if (!PinPools(endpoint, slot)) return -FI_ENOMEM;
  if (slot.connected) return Reaches(endpoint.place.endpoint, slot.place.endpoint) ? 0 : -FI_EAGAIN;
  const bool resolves = TheWorld().network.CarriesSmallSends(endpoint.place.nic, slot.place.nic);
  const bool blocks = !resolves && IsOn(Hazard::kBlockingConnects) && Release() < FI_VERSION(1, 21);
  slot.connected = !blocks && (resolves || !IsOn(Hazard::kDeadQueuePairs));
  if (!slot.connected) {
    NoteHit({.kind = FI_SEND, .source = endpoint.place, .target = slot.place},
            Hit::Cause::kSilentPath);
  }
  if (blocks) SleepUnlocked(kResolveTimeout);
  return -FI_EAGAIN;
}

void BreakConnection(Endpoint& endpoint, const Transfer& failed) {
  AddressVector::Slot* slot = Find(endpoint.addresses->slots, failed.slot);
  if (slot == nullptr || slot->place.endpoint != failed.target.endpoint) return;
  // Releases before 1.19 never replace a failed queue pair.
  slot->dead = Release() < FI_VERSION(1, 19);
  slot->connected = slot->dead;
  Vector<Transfer*> others;
  for (const auto& [id, transfer] : endpoint.outgoing) {
    if (transfer->target.endpoint == failed.target.endpoint) others.push_back(transfer);
  }
  for (Transfer* transfer : others) Flush(*transfer);
}

void NoteArrival(Endpoint& target, EndpointId source) {
  // A shared receive queue outlives each connection.
  if (!Rules().connects || target.shares_receive_queue) return;
  target.receive_queue->arrivals.push_back({target.place.endpoint, source});
  target.receive_queue->worth_reading.store(true, std::memory_order_relaxed);
}

void ProgressConnections(Queue& queue) {
  if (IsOn(Hazard::kUnsafeDisconnect) && queue.arrivals.size() > kBatch) {
    for (const auto& [target, source] : queue.arrivals) {
      const Endpoint* endpoint = FindEndpoint(target);
      if (endpoint == nullptr || Reaches(target, source) || endpoint->domain->killed) continue;
      CheckForUnread(*endpoint, source, kBatch, "a peer disconnects");
      break;
    }
  }
  queue.arrivals.clear();
}

void Disconnect(Endpoint& endpoint) {
  if (!IsOn(Hazard::kUnsafeClose) || endpoint.shares_receive_queue) return;
  LetTrafficArrive();
  CheckForUnread(endpoint, std::nullopt, 0, "an endpoint closes");
}

void Disconnect(const AddressVector& addresses, EndpointId peer) {
  if (!Rules().connects || !IsOn(Hazard::kUnsafeClose)) return;
  Vector<const Endpoint*> users;
  for (const auto& [id, endpoint] : TheWorld().endpoints) {
    if (endpoint->addresses.get() == &addresses && !endpoint->shares_receive_queue)
      users.push_back(endpoint);
  }
  for (const Endpoint* endpoint : users) {
    LetTrafficArrive();
    CheckForUnread(*endpoint, peer, 0, "an address is removed");
  }
}

}  // namespace weft::sim
