#include "fabric/region_cache.h"

#include <iterator>
#include <utility>

#include "core/status.h"

namespace weft::fabric {

struct RegionCache::Entry {
  uintptr_t start;
  uintptr_t end;
  std::unique_ptr<MemoryRegion> region;
  // Guarded by the cache's mutex.
  size_t claims = 1;
  size_t whole_claims = 1;
};

const MemoryRegion& RegionCache::Claim::region() const { return *entry_->region; }

absl::Status RegionCache::Claim::Release() {
  const std::shared_ptr<Entry> entry = std::move(entry_);
  if (entry == nullptr || !cache_.Drop(*entry, whole_)) return absl::OkStatus();
  return entry->region->Deregister();
}

absl::StatusOr<RegionCache::Claim> RegionCache::Acquire(std::span<std::byte> bytes,
                                                        const std::optional<OnGpu>& on_gpu) {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t end = start + bytes.size();
  {
    Guard guard(mutex_);
    if (std::shared_ptr<Entry> entry = FindCovering(start, end)) {
      const bool whole = entry->start == start && entry->end == end;
      if (whole || (access_ & (FI_REMOTE_READ | FI_REMOTE_WRITE)) == 0) {
        ++entry->claims;
        entry->whole_claims += whole ? 1 : 0;
        return Claim(*this, std::move(entry), whole);
      }
    }
  }
  // Register unlocked, as pinning can take seconds. Two threads may then register a range twice.
  WEFT_ASSIGN_OR_RETURN(auto region, registrar_.Register(bytes, access_, on_gpu));
  auto entry = std::make_shared<Entry>(Entry{start, end, std::move(region)});
  if (share_) {
    Guard guard(mutex_);
    Offer(entry);
  }
  return Claim(*this, std::move(entry), true);
}

std::shared_ptr<RegionCache::Entry> RegionCache::FindCovering(uintptr_t start, uintptr_t end) {
  const auto after = offered_.upper_bound(start);
  if (after == offered_.begin() || std::prev(after)->second->end < end) return nullptr;
  return std::prev(after)->second;
}

void RegionCache::Offer(const std::shared_ptr<Entry>& entry) {
  if (FindCovering(entry->start, entry->end)) return;
  auto next = offered_.lower_bound(entry->start);
  while (next != offered_.end() && next->second->end <= entry->end) next = offered_.erase(next);
  offered_.emplace_hint(next, entry->start, entry);
}

bool RegionCache::Drop(Entry& entry, bool whole) {
  Guard guard(mutex_);
  if (whole && --entry.whole_claims == 0) {
    // The unreferenced part may now be unmapped and its addresses reused, so stop sharing the MR.
    const auto found = offered_.find(entry.start);
    if (found != offered_.end() && found->second.get() == &entry) offered_.erase(found);
  }
  return --entry.claims == 0;
}

}  // namespace weft::fabric
