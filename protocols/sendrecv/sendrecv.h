#pragma once

#include "protocols/base/message_protocol.h"

namespace weft::sendrecv {

// The sendrecv protocol, in which each NCCL message is one tagged libfabric message.
ProtocolSpec Spec();
absl::StatusOr<std::unique_ptr<MessageProtocol>> Create(const WorkerResources& resources);

}  // namespace weft::sendrecv
