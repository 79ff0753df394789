#pragma once

#include "tests/sim/provider/objects.h"

namespace weft::sim {

int OpenCq(fid_domain* domain, fi_cq_attr* attributes, fid_cq** out, void* context);

void PushCompletion(CompletionQueue& cq, const Completion& completion);
// The transfer advances when the CQ is next read.
void DeferUntilPolled(CompletionQueue& cq, TransferId transfer);
void ProgressEmulatedRma(CompletionQueue& cq);
// Releases a closing endpoint's contexts. Its completions stay in the CQ for later reads.
void DetachEndpoint(CompletionQueue& cq, EndpointId endpoint);
// Like DetachEndpoint, but does not progress emulated RMA.
void ReleaseContexts(CompletionQueue& cq, EndpointId endpoint);

}  // namespace weft::sim
