#include "protocols/registry.h"

#include <utility>

#include "core/status.h"

namespace weft {

Registry::Registry(const fabric::Rails& rails, size_t own_rails, uint64_t access,
                   const Settings& settings, Log& log)
    : rails_(rails), own_rails_(own_rails), log_(log) {
  if ((access & FI_REMOTE_WRITE) == 0 &&
      !rails.front()->data().registrar().local_access_needs_registration()) {
    // Every address but null.
    unregistered_.start = 1;
    unregistered_.end = UINTPTR_MAX;
    return;
  }
  for (const auto& rail : rails) {
    fabric::Registrar& registrar = rail->data().registrar();
    const bool share = registrar.pins_memory() && !settings.mr_cache_disable;
    caches_.push_back(std::make_unique<fabric::RegionCache>(registrar, access, share));
  }
}

absl::StatusOr<std::unique_ptr<Registration>> Registry::Register(std::span<std::byte> bytes) {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  auto registration =
      std::make_unique<Registration>(Registration{start, start + bytes.size(), this});
  if (bytes.empty()) return registration;
  registration->claims.reserve(caches_.size());
  for (const auto& cache : caches_) {
    auto claim = cache->Acquire(bytes);
    if (claim.ok()) {
      registration->claims.push_back(*std::move(claim));
    } else if (registration->claims.size() < own_rails_) {
      return claim.status();
    } else {
      log_.Alert(absl::StrCat("some buffers cannot fail over to the standby ",
                              rails_.back()->nic().name, ": ", claim.status().message()));
    }
  }
  return registration;
}

absl::Status Registry::Deregister(std::unique_ptr<Registration> registration) {
  absl::Status status;
  for (fabric::RegionCache::Claim& claim : registration->claims) status.Update(claim.Release());
  return status;
}

}  // namespace weft
