#pragma once

#include "protocols/base/protocol.h"

namespace weft::rdma {

// The rdma protocol. Receivers announce their buffers with CTS records, and senders write into them
// over all rails. Small messages are sent eagerly, packed into control packets.
ProtocolSpec Spec(const fabric::ProviderProfile& profile, const Settings& settings);

}  // namespace weft::rdma
