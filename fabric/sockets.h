#pragma once

#include <cstddef>

#include "fabric/objects.h"

namespace weft::fabric {

// Shuts down the listening socket of a tcp endpoint, and those that it has accepted. They stay open
// until the provider notices. Returns how many descriptors the process may have.
//
// The provider must not run meanwhile, so that none of those descriptors can be closed and reused.
size_t ShutDownSocketsAt(const Address& address);

}  // namespace weft::fabric
