#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/settings.h"
#include "fabric/library.h"
#include "fabric/nic.h"

namespace weft::fabric {

// The NICs of the best provider, each once.
struct Inventory {
  InfoList entries;
  std::vector<Nic> nics;
  // The one that they were chosen for; never kAuto.
  ProtocolChoice protocol;
};

// Fails with what was found and why none of it serves.
absl::StatusOr<Inventory> Discover(const Library& library, const Settings& settings);

// The choice that Discover makes among libfabric's entries, which the NICs borrow.
absl::StatusOr<std::vector<Nic>> ChooseNics(fi_info* entries, ProtocolChoice protocol,
                                            uint32_t libfabric_version, const Settings& settings);

}  // namespace weft::fabric
