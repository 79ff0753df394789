#pragma once

#include <rdma/fi_endpoint.h>

namespace weft::sim {

int OpenEndpoint(fid_domain* domain, fi_info* info, fid_ep** out, void* context);

}  // namespace weft::sim
