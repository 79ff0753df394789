#pragma once

#include <string>
#include <vector>

#include "runtime/runtime.h"

namespace weft {

// Keeps device numbers and names stable across the successive runtimes of a process. NCCL counts
// devices once, and keeps that count after its last finalize and a new init.
//
// A device that has lost all its NICs shares those of the nearest working device. The numbering
// restarts only if the settings that select and group NICs change.
class DeviceNumbers {
 public:
  // Call it before any of the runtime's devices is used. New devices are appended, unless `may_add`
  // is false because NCCL already uses those numbers for fused devices.
  void ApplyTo(Runtime& runtime, bool may_add = true);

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
