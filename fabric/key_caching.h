#pragma once

#include <rdma/fi_domain.h>

#include "fabric/library.h"
#include "fabric/nic.h"

namespace weft::fabric {

// Makes each key of the domain reach only its own region, and only until that closes. To be called
// before the first registration.
absl::Status DisableKeyCaching(const Library& library, const Nic& nic, fid_domain& domain);

}  // namespace weft::fabric
