#pragma once

#include <rdma/fabric.h>

#include <memory>

namespace weft::fabric {

struct FidCloser {
  template <typename T>
  void operator()(T* object) const {
    fi_close(&object->fid);
  }
};

// Owns a libfabric object: fid_fabric, fid_domain, fid_cq, fid_av, fid_ep or fid_mr.
template <typename T>
using Fid = std::unique_ptr<T, FidCloser>;

}  // namespace weft::fabric
