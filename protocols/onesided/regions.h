#pragma once

#include <array>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "fabric/gdrcopy.h"
#include "protocols/comm.h"
#include "protocols/onesided/types.h"
#include "protocols/registry.h"

namespace weft::onesided {

// A registered memory region. Users need only its rkey.
struct Region : Pinned {
  bool on_gpu() const { return registration->gpu.has_value(); }

  std::span<std::byte> bytes;
  // Never changes. After an endpoint reset, peers query the new rail keys by themselves.
  Key key{};
  // Its `inflight` counts the operations that use the region.
  std::unique_ptr<Registration> registration;
  // The GDRCopy mapping, for GPU memory whose atomics the CPU applies.
  std::unique_ptr<fabric::GdrCopy::Mapping> mapping;
};

// One transport's regions. Requires the worker's lock, unless noted.
class Regions : Pinned {
 public:
  explicit Regions(const Facilities& facilities);

  // Both are slow, and need no lock. `gdrcopy` may be null.
  absl::StatusOr<std::unique_ptr<Region>> Make(std::span<std::byte> bytes, Rights rights,
                                               const std::optional<fabric::OnGpu>& on_gpu = {},
                                               fabric::GdrCopy* gdrcopy = nullptr);
  static absl::Status Unmake(std::unique_ptr<Region> region);

  // Fills in the region's rkey, and makes the region accessible to peers.
  Region& Add(std::unique_ptr<Region> region);
  // Fails if the region is unknown or in use.
  absl::StatusOr<std::unique_ptr<Region>> Remove(const Region* region);
  // Returns null for an unknown id.
  const Region* Find(RegionId id) const {
    const auto found = by_id_.find(id);
    return found == by_id_.end() ? nullptr : found->second.get();
  }
  // The region's rkey with the rail keys of the current epochs.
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
  // One cache per set of libfabric access flags, so that no range gains access from a covering MR.
  absl::flat_hash_map<uint64_t, std::unique_ptr<Registry>> registries_
      ABSL_GUARDED_BY(registries_mutex_);

  absl::flat_hash_map<RegionId, std::unique_ptr<Region>> by_id_;
  absl::flat_hash_map<const Region*, RegionId> ids_;
  size_t exposed_ = 0;
  size_t on_gpu_ = 0;
};

}  // namespace weft::onesided
