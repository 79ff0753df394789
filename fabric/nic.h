#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <string>

#include "fabric/graveyard.h"
#include "fabric/profile.h"
#include "fabric/subnet.h"

namespace weft::fabric {

// One NIC, as one provider offers it. Immutable.
struct Nic {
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
  // Empty unless the provider runs over IP.
  Subnet subnet;
  // Null unless the provider needs one.
  std::unique_ptr<Graveyard> graveyard;
};

}  // namespace weft::fabric
