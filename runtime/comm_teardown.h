#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "protocols/base/comm.h"

// The calls that take buffers back from the provider, and so may wait for a peer. They are for the
// application's threads. Each takes the worker's lock, and releases it between polls.

namespace weft {

// On return the provider holds none of the comm's buffers. Returns false if the peer is lost, or
// has not acked the comm's completed sends within the time that an abort may take.
[[nodiscard]] bool CloseComm(Comm& comm);

// If requests still use `mr_handle`, this stops `comm` and reclaims their buffers.
absl::Status DeregisterMemory(Comm& comm, MrHandle* mr_handle);

// Polls while `busy` returns true, for at most the abort timeout. `busy` runs under the lock.
void PollWhileBusy(const WorkerResources& resources, absl::FunctionRef<bool()> busy);

}  // namespace weft
