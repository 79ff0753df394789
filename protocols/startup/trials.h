#pragma once

#include "protocols/startup/outfit.h"

namespace weft::startup {

// Probes each NIC's capabilities, drops the NICs that do not work, and records the status of
// GPUDirect in `resources`. Fails if no NIC is left.
absl::Status TryNics(Outfit& outfit, Log& log);

}  // namespace weft::startup
