#pragma once

#include "tests/sim/provider/transfer.h"

// What happens to a transfer at its target, and how its source learns of that.

namespace weft::sim {

struct Endpoint;

// Takes the step that the transfer's stage names. Either call may destroy the transfer.
void Proceed(Transfer& transfer);
void Fail(Transfer& transfer, int error);
// Fails it for its source at once, as its queue pair has failed. Nothing more of it arrives.
void Flush(Transfer& transfer);
// By chance, fails a write for its source only. If it lingers so, the caller gives it its next
// step.
[[nodiscard]] bool FailButLinger(Transfer& transfer, int error);

// Matches the receive with a message that is waiting, or keeps it for one to come.
void Offer(Endpoint& endpoint, const Receive& receive);
void Cancel(Endpoint& endpoint, void* context);
// On efa, removing an address ends the operations with that peer, without a completion. Those that
// the NIC has go on for as long as their memory is registered.
void DropPeer(Endpoint& endpoint, EndpointId peer);
// Ends all traffic of an endpoint that is closing, without a completion for it.
void Withdraw(Endpoint& endpoint);
// Kills its domain. It stays open, for its owner to close.
void CutOff(Endpoint& endpoint);

}  // namespace weft::sim
