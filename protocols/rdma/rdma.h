#pragma once

#include "protocols/protocol.h"

namespace weft::rdma {

// The protocol in which receivers advertise their buffers and senders write into them over all
// rails, while small messages travel packed into control packets.
ProtocolSpec Spec(const fabric::Profile& profile, const Settings& settings);

}  // namespace weft::rdma
