#pragma once

#include <string>
#include <vector>

#include "runtime/init/node_resources.h"

// Selects the rail groups that this process's GPUs use. Only those are checked for degradations and
// against WEFT_REQUIRE's per-device conditions.

namespace weft::init {

// Returns the groups next to the visible GPUs, or all groups if there are none such.
std::vector<const fabric::RailGroup*> GroupsForVisibleGpus(const NodeResources& resources);

// True if the group's NICs are absent only because they serve other GPUs: a container with some of
// a switch's GPUs gets only their share of its NICs.
bool BelongsToOtherGpus(const fabric::RailGroup& group, const NodeResources& resources);

// Returns the visible GPUs that have fewer nearby NICs than the host's median GPU.
std::vector<std::string> GpusShortOfNics(const NodeResources& resources);

// Returns null if every NIC in the group has the capability.
const fabric::Nic* FirstNicWithout(bool fabric::NicCaps::* cap, const fabric::RailGroup& group);

}  // namespace weft::init
