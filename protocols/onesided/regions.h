#pragma once

#include <array>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "fabric/gdrcopy.h"
#include "protocols/comm.h"
#include "protocols/onesided/types.h"
#include "protocols/registry.h"

namespace weft::onesided {

// Registered memory. Users need only its key.
struct Region : Pinned {
  bool on_gpu() const { return registration->gpu.has_value(); }

  std::span<std::byte> bytes;
  // Never changes: a peer finds out by itself when its doors have.
  Key key{};
  // Its pins count the operations that use it.
  std::unique_ptr<Registration> registration;
  // For GPU memory whose atomics the CPU applies.
  std::unique_ptr<fabric::GdrCopy::Mapping> mapping;
};

// One transport's regions. Needs the station's lock, except where it says otherwise.
class Regions : Pinned {
 public:
  explicit Regions(const Facilities& facilities);

  // These two are slow, and need no lock. `gdrcopy` may be null.
  absl::StatusOr<std::unique_ptr<Region>> Make(std::span<std::byte> bytes, Rights rights,
                                               const std::optional<fabric::OnGpu>& on_gpu = {},
                                               fabric::GdrCopy* gdrcopy = nullptr);
  static absl::Status Unmake(std::unique_ptr<Region> region);

  // Gives it its key, and lets peers reach it.
  Region& Add(std::unique_ptr<Region> region);
  // Fails for one that is unknown or in use.
  absl::StatusOr<std::unique_ptr<Region>> Remove(const Region* region);
  // Null if there is none.
  const Region* Find(RegionId id) const {
    const auto found = by_id_.find(id);
    return found == by_id_.end() ? nullptr : found->second.get();
  }
  // With the doors that it has now.
  Key CurrentKey(const Region& region) const;

  // Needs no lock.
  bool native_atomics() const { return native_atomics_; }
  bool any_exposed() const { return exposed_ != 0; }
  bool any_on_gpu() const { return on_gpu_ != 0; }

 private:
  Registry& RegistryFor(Rights rights);

  const Facilities& facilities_;
  const bool native_atomics_;

  Mutex registries_mutex_;
  // By libfabric's access bits, so that no range gets a right from another that covers it.
  absl::flat_hash_map<uint64_t, std::unique_ptr<Registry>> registries_
      ABSL_GUARDED_BY(registries_mutex_);

  absl::flat_hash_map<RegionId, std::unique_ptr<Region>> by_id_;
  absl::flat_hash_map<const Region*, RegionId> ids_;
  size_t exposed_ = 0;
  size_t on_gpu_ = 0;
};

}  // namespace weft::onesided
