#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <string>

#include "fabric/graveyard.h"
#include "fabric/profile.h"

namespace weft::fabric {

// One NIC, as one provider offers it. Immutable.
struct Device {
  // Unique in this process.
  std::string name;
  // Borrowed from the Inventory. Not const only because libfabric's signatures are not.
  fi_info* info;
  Profile profile;
  // Resolved, and ending in a PCI address; empty for a NIC that is on no PCI bus.
  std::string pci_path;
  // 0 if unknown.
  uint64_t megabits_per_second;
  int tag_bits;
  // Null unless the provider needs one.
  std::unique_ptr<Graveyard> graveyard;
};

}  // namespace weft::fabric
