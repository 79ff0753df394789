#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/settings.h"
#include "fabric/library.h"
#include "fabric/nic.h"
#include "fabric/rejection.h"

namespace weft::fabric {

// The NICs of the best provider, each once.
struct Inventory {
  const Profile& profile() const { return nics.front().profile; }

  InfoList entries;
  std::vector<Nic> nics;
  // The one that they were chosen for; never kAuto.
  ProtocolChoice protocol;
  // That provider's other NICs, and the better providers that were passed over.
  Rejections rejected;
};

// Fails with what was found and why none of it serves.
absl::StatusOr<Inventory> Discover(const Library& library, const Settings& settings);

// The same NICs and protocol as in `plain`, from a provider that has been asked for GPU memory too.
absl::StatusOr<Inventory> DiscoverForGpus(const Library& library, const Settings& settings,
                                          const Inventory& plain);

// The choice that Discover makes among libfabric's entries, which the NICs borrow.
absl::StatusOr<std::vector<Nic>> ChooseNics(fi_info* entries, ProtocolChoice protocol,
                                            uint32_t libfabric_version, const Settings& settings,
                                            Rejections* rejected = nullptr);

}  // namespace weft::fabric
