#pragma once

#include "tests/sim/provider/objects.h"

namespace weft::sim {

int OpenQueue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** out, void* context);

void Report(Queue& queue, const Completion& completion);
// The transfer advances when the CQ is next read.
void AwaitRead(Queue& queue, TransferId transfer);
void ServeInbox(Queue& queue);
// Releases a closing endpoint's contexts. Its completions stay in the CQ for later reads.
void Disown(Queue& queue, EndpointId endpoint);
// Like DetachEndpoint, but does not progress emulated RMA.
void ReleaseContexts(Queue& queue, EndpointId endpoint);

}  // namespace weft::sim
