#pragma once

#include <rdma/fi_endpoint.h>

namespace weft::sim {

// Sets the tables for messages, tagged messages and RMA.
void InstallDataCalls(fid_ep& endpoint);

}  // namespace weft::sim
