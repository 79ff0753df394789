#pragma once

#include <span>
#include <string>

#include "fabric/topo/grouping.h"

namespace weft::nccl {

// Returns the XML for NCCL_TOPO_FILE, on one line, or "" if NCCL's own detection is enough.
//
// NCCL caps a device's speed at that of the PCI links above its pciPath, which is the first rail's.
// So the XML widens those links to the sum of all rails. NCCL uses GPUDirect only below a PCI
// switch, so the XML also restores hidden switches. NCCL detects everything else by itself.
std::string BuildTopoXml(std::span<const fabric::RailGroup> groups,
                         const fabric::HostTopology& host, bool switches_are_hidden);

}  // namespace weft::nccl
