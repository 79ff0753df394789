#include "tests/nccl/rig/environment.h"

#include <cstdlib>

namespace weft::nccl_rig {

void SetVariable(const std::string& name, const std::string& value) {
  setenv(name.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): see the header
}

void SelectWeft() {
  SetVariable("NCCL_NET_PLUGIN", "nccl_api/libnccl-net-weft.so");
  SetVariable("NCCL_NET", "Weft");
  // NCCL would open the machine's RDMA NICs for its one-sided calls, and a fixed port for RAS.
  SetVariable("NCCL_IB_DISABLE", "1");
  SetVariable("NCCL_RAS_ENABLE", "0");
}

}  // namespace weft::nccl_rig
