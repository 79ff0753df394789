#pragma once

#include <rdma/fi_domain.h>

#include "fabric/ofi/library.h"
#include "fabric/ofi/nic.h"

namespace weft::fabric {

// Restricts each of the domain's remote keys to its own MR, and to that MR's lifetime. Call before
// the first registration.
absl::Status DisableKeyCaching(const Library& library, const Nic& nic, fid_domain& domain);

}  // namespace weft::fabric
