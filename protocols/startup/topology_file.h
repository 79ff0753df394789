#pragma once

#include <span>
#include <string>

#include "fabric/grouping.h"

namespace weft::startup {

// What NCCL_TOPO_FILE must hold, on one line; or nothing, if NCCL will see the host rightly
// without.
//
// NCCL takes a device to be no faster than the PCI links above its pciPath, which is that of its
// first rail. So those links are given the width of all the rails' together. And NCCL uses
// GPUDirect only below a PCI switch, so those that are hidden are put back. NCCL finds all else by
// itself.
std::string TopologyFor(std::span<const fabric::RailGroup> groups, const fabric::Host& host,
                        bool switches_are_hidden);

}  // namespace weft::startup
