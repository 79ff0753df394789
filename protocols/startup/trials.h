#pragma once

#include "protocols/startup/outfit.h"

namespace weft::startup {

// Gives each NIC of the inventory its abilities, leaves out those that do not work, and says in the
// outfit what has become of GPUDirect. Fails if no NIC is left.
absl::Status TryNics(Outfit& outfit, Log& log);

}  // namespace weft::startup
