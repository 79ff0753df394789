#pragma once

#include <string>
#include <vector>

namespace weft::nccl_rig {

// Writes a file for NCCL_TOPO_FILE, and returns its path. GPU i shares a PCI switch with the NIC
// `nics[i]`, and all GPUs are on an NVSwitch.
std::string WriteTopology(const std::vector<std::string>& nics);

}  // namespace weft::nccl_rig
