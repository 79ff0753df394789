#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/settings.h"
#include "fabric/device.h"
#include "fabric/library.h"

namespace weft::fabric {

// The NICs of the best provider, each once.
struct Inventory {
  InfoList entries;
  std::vector<Device> devices;
};

// Fails with what was found and why none of it serves.
absl::StatusOr<Inventory> Discover(const Library& library, const Settings& settings);

// The choice that Discover makes among libfabric's entries, which the devices borrow.
absl::StatusOr<std::vector<Device>> ChooseDevices(fi_info* entries, uint32_t libfabric_version,
                                                  const Settings& settings);

}  // namespace weft::fabric
