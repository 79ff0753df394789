#pragma once

#include "protocols/base/protocol.h"

namespace weft::sendrecv {

// The sendrecv protocol, in which each NCCL message is one tagged libfabric message.
ProtocolSpec Spec();

}  // namespace weft::sendrecv
