#pragma once

#include "protocols/base/message_protocol.h"

namespace weft::rdma {

// The rdma protocol. Receivers announce their buffers with CTS records, and senders write into them
// over all rails. Small messages are sent eagerly, packed into control packets.
ProtocolSpec Spec(const fabric::ProviderProfile& profile, const Settings& settings);
absl::StatusOr<std::unique_ptr<MessageProtocol>> Create(const WorkerResources& resources);

}  // namespace weft::rdma
