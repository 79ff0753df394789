#pragma once

#include <rdma/fi_endpoint.h>

#include <span>

#include "tests/sim/provider/transfer.h"

// Atomics as cxi's NIC applies them: sum, write and compare-and-swap, on one word at a time.

namespace weft::sim {

// Only the three calls that take an fi_msg_atomic are simulated.
void InstallAtomicCalls(fid_ep& endpoint);
// Returns the error for the initiator's completion, or 0.
int ApplyAtomic(Transfer& transfer, const AtomicArgs& args, std::span<std::byte> word);

}  // namespace weft::sim
