#pragma once

#include <string>
#include <vector>

#include "protocols/node.h"

namespace weft {

// Gives the devices of each node in a process the numbers and names that they had in the first.
// NCCL counts devices once, and goes on with that count after its last finalize and a new init.
//
// A device whose NICs have all been lost borrows those of the nearest one that works. Only a change
// of the settings that choose and group the NICs starts the numbers afresh.
class DeviceNumbers {
 public:
  // Before any of the node's devices is used. New ones come last, unless `may_add` is false because
  // NCCL knows fused devices by those numbers.
  void ApplyTo(Node& node, bool may_add = true);

 private:
  // A device, as it was when it first appeared.
  struct Entry {
    std::string label;
    std::vector<std::string> nics;
    std::string pci_path;
  };

  std::string settings_;
  std::vector<Entry> entries_;
};

}  // namespace weft
