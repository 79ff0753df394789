#pragma once

#include "tests/sim/provider/objects.h"

// ofi_rxm's connections, each of which is a verbs queue pair.

namespace weft::sim {

// Mirrors rxm_use_srx, for the fi_info that a domain or an endpoint is opened with.
bool UsesSharedReceiveQueue(const fi_info& info);
// Returns false if the shared receive queue would exceed the pinned memory limit.
bool PinReceiveQueue(Endpoint& endpoint);

// Returns 0 if a post to `peer` can proceed, and otherwise the post's return code. May release the
// simulator's lock.
int Connect(Endpoint& endpoint, fi_addr_t peer);
// A failed operation puts its queue pair in the error state, which flushes the other operations.
void BreakConnection(Endpoint& endpoint, const Transfer& failed);

// Records a message whose completion the provider has not handled yet.
void RecordArrival(Endpoint& target, EndpointId source);
// Called on each CQ read. Handles the recorded arrivals, and then peer disconnects.
void ProgressConnections(CompletionQueue& cq);
// Called when an endpoint closes.
void Disconnect(Endpoint& endpoint);
// Called when an address is removed from the AV.
void Disconnect(const AddressVector& av, EndpointId peer);

}  // namespace weft::sim
