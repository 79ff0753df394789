#pragma once

#include "tests/sim/provider/objects.h"

// ofi_rxm's connections, each of which is a verbs queue pair.

namespace weft::sim {

// For the entry that a domain or an endpoint is opened with, as rxm_use_srx decides.
bool UsesSharedReceiveQueue(const fi_info& info);
// False if there is no memory for its shared receive queue.
bool PinReceiveQueue(Endpoint& endpoint);

// 0 if a post to that peer can go ahead, and otherwise what it returns. It may release the world's
// lock meanwhile.
int Connect(Endpoint& endpoint, fi_addr_t peer);
// A failed operation takes its queue pair down.
void BreakConnection(Endpoint& endpoint, const Transfer& failed);

// A message has come, whose completion the provider has yet to handle.
void NoteArrival(Endpoint& target, EndpointId source);
// A read of the queue handles those, and then the disconnects of peers.
void ProgressConnections(Queue& queue);
// For an endpoint that is closing.
void Disconnect(Endpoint& endpoint);
// For an address that is being removed.
void Disconnect(const AddressVector& addresses, EndpointId peer);

}  // namespace weft::sim
