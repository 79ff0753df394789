#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/settings.h"
#include "fabric/library.h"
#include "fabric/nic.h"
#include "fabric/rejection.h"

namespace weft::fabric {

// The NICs of the best provider, without duplicates.
struct Inventory {
  const Profile& profile() const { return nics.front().profile; }

  InfoList entries;
  std::vector<Nic> nics;
  // The protocol that the NICs were chosen for; never kAuto.
  ProtocolChoice protocol;
  // The provider's unused NICs, and higher-priority providers that were skipped.
  Rejections rejected;
};

// On failure, the status lists the providers found and why each is unusable.
absl::StatusOr<Inventory> Discover(const Library& library, const Settings& settings);

// Repeats the discovery of `plain` with FI_HMEM. Fails if the provider or NIC count differs.
absl::StatusOr<Inventory> DiscoverForGpus(const Library& library, const Settings& settings,
                                          const Inventory& plain);

// The selection step of Discover. The returned NICs point into `entries`.
absl::StatusOr<std::vector<Nic>> ChooseNics(fi_info* entries, ProtocolChoice protocol,
                                            uint32_t libfabric_version, const Settings& settings,
                                            Rejections* rejected = nullptr);

}  // namespace weft::fabric
