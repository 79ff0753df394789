#pragma once

#include <memory>

#include "protocols/protocol.h"

namespace weft::sendrecv {

// The protocol in which each NCCL message is one tagged libfabric message.
absl::StatusOr<std::unique_ptr<Protocol>> Create(const Facilities& facilities);

}  // namespace weft::sendrecv
