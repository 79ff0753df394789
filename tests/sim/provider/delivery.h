#pragma once

#include "tests/sim/provider/transfer.h"

// What happens to a transfer at its target, and how its source gets the completion.

namespace weft::sim {

struct Endpoint;

// Runs the transfer's current stage. This call and Fail may destroy the transfer.
void AdvanceTransfer(Transfer& transfer);
void Fail(Transfer& transfer, int error);
// Completes the transfer with FI_ECANCELED, as a failed queue pair does. No more of it arrives.
void FlushWithError(Transfer& transfer);
// At random, reports a write as failed but keeps its data in flight, and returns true. The caller
// must then schedule or hold the transfer.
[[nodiscard]] bool TryFailAsLateWrite(Transfer& transfer, int error);

// Matches the receive with an unexpected message, or else adds it to the posted receives.
void MatchOrPostReceive(Endpoint& endpoint, const Receive& receive);
void Cancel(Endpoint& endpoint, void* context);
// On efa, removing an address drops the operations with that peer, without completions. Those that
// the NIC already has continue for as long as their memory is registered.
void DropPeer(Endpoint& endpoint, EndpointId peer);
// Ends all traffic of a closing endpoint, without completions for that endpoint.
void AbortTraffic(Endpoint& endpoint);
// Disconnects the endpoint's domain permanently. The endpoint stays open, for its owner to close.
void KillDomain(Endpoint& endpoint);

}  // namespace weft::sim
