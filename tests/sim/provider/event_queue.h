#pragma once

#include <rdma/fi_eq.h>

namespace weft::sim {

int OpenEventQueue(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** out, void* context);

}  // namespace weft::sim
