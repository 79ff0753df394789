#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/publisher.h"

namespace weft::startup {

// What is known of a kind of machine beyond what sysfs shows. The default knows nothing.
struct Platform {
  // 0 leaves it to the provider's profile.
  double latency_microseconds = 0;
  bool hides_pci_switches = false;
  // It has NICs that share no switch with a GPU, and that are best left alone.
  bool has_stray_nics = false;
  // An older EFA driver or libfabric says 100 Gbit/s of every NIC.
  uint64_t least_megabits_per_nic = 0;
  // AWS vouches for LL on its native writes, though its NICs grant no order.
  bool writes_whole_words = false;
  std::vector<Default> nccl_defaults;
};

// For an AWS instance type, such as "p5.48xlarge".
Platform PlatformOf(std::string_view product);

}  // namespace weft::startup
