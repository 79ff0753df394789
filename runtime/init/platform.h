#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/env_injector.h"

namespace weft::init {

// Facts about an instance type that sysfs does not show. The default value overrides nothing.
struct Platform {
  // 0 selects the latency in the provider's profile.
  double latency_microseconds = 0;
  bool hides_pci_switches = false;
  // Some NICs share no PCI switch with a GPU, and are skipped by default.
  bool has_nics_without_gpu = false;
  // A lower bound on NIC speed: older EFA drivers and libfabric report 100 Gbit/s for every NIC.
  uint64_t min_nic_mbps = 0;
  // AWS supports LL over native RDMA writes here, although the NICs report no ordering.
  bool has_atomic_8byte_writes = false;
  std::vector<EnvDefault> nccl_defaults;
};

// `product` is an AWS instance type, such as "p5.48xlarge".
Platform PlatformOf(std::string_view product);

}  // namespace weft::init
