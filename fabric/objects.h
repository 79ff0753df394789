#pragma once

#include <rdma/fi_endpoint.h>

#include "core/settings.h"
#include "fabric/address_book.h"
#include "fabric/library.h"

namespace weft::fabric {

// An enabled endpoint and the objects that it stands on, in the reverse of their closing order.
struct Objects {
  static absl::StatusOr<Objects> Open(const Library& library, fi_info& info,
                                      const Settings& settings);

  absl::StatusOr<Address> Name(const Library& library) const;

  Fid<fid_fabric> fabric;
  Fid<fid_domain> domain;
  Fid<fid_cq> queue;
  Fid<fid_av> vector;
  Fid<fid_ep> endpoint;
};

}  // namespace weft::fabric
