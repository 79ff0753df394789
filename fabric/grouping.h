#pragma once

#include <span>
#include <string>
#include <vector>

#include "fabric/host.h"
#include "fabric/nic.h"

// Which NICs work together as the rails of one device.

namespace weft::fabric {

struct RailGroup {
  // Like hosts have them in the same order. Empty if all are missing.
  std::vector<const Nic*> nics;
  // The PCI paths of the nearest GPUs that share a switch with them, if any do.
  std::vector<std::string> gpus;
  // Those that the host has in this group's places, but that cannot be used.
  std::vector<const Adapter*> missing;
};

struct GroupingRules {
  size_t most_rails;
  // The devices on a root bus are on one switch, which the hypervisor does not show.
  bool switches_are_hidden = false;
};

// Shares out the NICs on each switch evenly among its GPUs; any other NIC stays alone. A missing
// NIC keeps its place, so that the other groups are as on a sound host. The result borrows from
// `nics` and `host`.
std::vector<RailGroup> GroupByGpu(std::span<const Nic> nics, const Host& host, GroupingRules rules);

// Every `rails` NICs in a row make one group, and the last takes what is left.
std::vector<RailGroup> GroupInRows(std::span<const Nic* const> nics, size_t rails);

// How many NICs those groups have that are nearest to the GPU.
size_t NicsBeside(const std::string& gpu, std::span<const RailGroup> groups);

}  // namespace weft::fabric
