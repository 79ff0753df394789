#pragma once

#include "tests/sim/provider/objects.h"

namespace weft::sim {

int OpenQueue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** out, void* context);

void Report(Queue& queue, const Completion& completion);
// The transfer proceeds when the queue is next read.
void AwaitRead(Queue& queue, TransferId transfer);
void ServeInbox(Queue& queue);
// Gives a closing endpoint's contexts back. Its entries stay, for the next read to trip over.
void Disown(Queue& queue, EndpointId endpoint);
// The same, without serving its inbox.
void ReleaseContexts(Queue& queue, EndpointId endpoint);

}  // namespace weft::sim
