#pragma once

#include <string>
#include <vector>

#include "protocols/startup/outfit.h"

// The part of a node that this process's GPUs use, and by which it is judged.

namespace weft::startup {

// Those beside this process's GPUs, or all if none is.
std::vector<const fabric::RailGroup*> OwnGroups(const Outfit& outfit);

// A container with only some of a switch's GPUs is given only their share of its NICs.
bool BelongsToOtherGpus(const fabric::RailGroup& group, const Outfit& outfit);

// This process's GPUs that have fewer NICs beside them than at least half of the host's do.
std::vector<std::string> PoorGpus(const Outfit& outfit);

// Null if all of its NICs have the ability.
const fabric::Nic* FirstWithout(bool fabric::Abilities::* ability, const fabric::RailGroup& group);

}  // namespace weft::startup
