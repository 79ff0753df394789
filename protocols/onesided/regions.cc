#include "protocols/onesided/regions.h"

#include <utility>

#include "core/random.h"
#include "protocols/station.h"

namespace weft::onesided {

Regions::Regions(const Facilities& facilities)
    : facilities_(facilities), native_atomics_(facilities.rails.front()->nic().applies_atomics()) {}

absl::StatusOr<std::unique_ptr<Region>> Regions::Make(std::span<std::byte> bytes, Rights rights,
                                                      const std::optional<fabric::OnGpu>& on_gpu,
                                                      fabric::GdrCopy* gdrcopy) {
  auto region = std::make_unique<Region>();
  region->bytes = bytes;
  region->key.rights = rights;
  WEFT_ASSIGN_OR_RETURN(region->registration, RegistryFor(rights).Register(bytes, on_gpu));
  if (region->on_gpu() && (rights & kRemoteAtomic) != 0 && gdrcopy != nullptr) {
    WEFT_ASSIGN_OR_RETURN(region->mapping, gdrcopy->Map(bytes));
  }
  return region;
}

absl::Status Regions::Unmake(std::unique_ptr<Region> region) {
  return Registry::Deregister(std::move(region->registration));
}

Region& Regions::Add(std::unique_ptr<Region> region) {
  Key& key = region->key;
  key.format = Key::kFormat;
  if (region->on_gpu()) key.traits |= Key::kOnGpu;
  if (native_atomics_) key.traits |= Key::kNativeAtomics;
  if (facilities_.rails.front()->data().registrar().binds_to_endpoint()) {
    key.traits |= Key::kBoundToEndpoint;
  }
  key.owner = facilities_.link.id();
  do {
    key.region = RegionId{RandomWord()};
  } while (by_id_.contains(key.region));
  key.address = reinterpret_cast<uintptr_t>(region->bytes.data());
  key.size = region->bytes.size();
  key = CurrentKey(*region);
  if ((key.rights & kRemoteRights) != 0) ++exposed_;
  if (region->on_gpu()) ++on_gpu_;
  ids_.emplace(region.get(), key.region);
  return *by_id_.emplace(key.region, std::move(region)).first->second;
}

absl::StatusOr<std::unique_ptr<Region>> Regions::Remove(const Region* region) {
  const auto known = ids_.find(region);
  if (known == ids_.end()) return absl::InvalidArgumentError("this region is not registered");
  if (const size_t pins = region->registration->pins; pins != 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("operations still use this region, ", pins, " in all; flush first"));
  }
  if ((region->key.rights & kRemoteRights) != 0) --exposed_;
  if (region->on_gpu()) --on_gpu_;
  return std::move(by_id_.extract(ids_.extract(known).mapped()).mapped());
}

Key Regions::CurrentKey(const Region& region) const {
  Key key = region.key;
  if ((key.rights & kRemoteRights) == 0) return key;
  const auto& claims = region.registration->claims;
  key.rails = static_cast<uint8_t>(claims.size());
  for (size_t rail = 0; rail < claims.size(); ++rail) {
    const fabric::MemoryRegion& memory = claims[rail].region();
    key.doors[rail] = {memory.RemoteAddressOf(region.bytes.data()),
                       static_cast<uint64_t>(memory.key()), facilities_.link.EpochOf(rail)};
  }
  return key;
}

Registry& Regions::RegistryFor(Rights rights) {
  uint64_t access = FI_WRITE;
  if ((rights & kLocalWrite) != 0) access |= FI_READ;
  if ((rights & kRemoteRead) != 0) access |= FI_REMOTE_READ;
  if ((rights & kRemoteWrite) != 0) access |= FI_REMOTE_WRITE;
  // libfabric has no access flag for atomics alone.
  if ((rights & kRemoteAtomic) != 0 && native_atomics_) access |= FI_REMOTE_READ | FI_REMOTE_WRITE;
  Guard guard(registries_mutex_);
  std::unique_ptr<Registry>& registry = registries_[access];
  if (registry == nullptr) {
    // Regions with remote access never share an MR, as an rkey must stop working on deregistration.
    const bool local = (access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) == 0;
    registry = std::make_unique<Registry>(facilities_.rails, facilities_.station.own_rails(),
                                          Registry::Access{access, access, local},
                                          facilities_.settings, facilities_.log);
  }
  return *registry;
}

}  // namespace weft::onesided
