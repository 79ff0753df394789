#pragma once

#include "runtime/init/node_resources.h"

namespace weft::init {

// Probes each NIC's capabilities, drops the NICs that do not work, and records the status of
// GPUDirect in `resources`. Fails if no NIC is left.
absl::Status ProbeNics(NodeResources& resources, Log& log);

}  // namespace weft::init
