#include "tests/sim/provider/key_cache.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace weft::sim {
namespace {

// From fi_cxi_ext.h, which only a libfabric with cxi installs.
constexpr int kFirstCxiOption = -(0xccc << 16);
constexpr int kSetOptimizedMrs = kFirstCxiOption + 5;
constexpr int kGetOptimizedMrs = kFirstCxiOption + 6;
constexpr int kSetKeyCache = kFirstCxiOption + 7;
constexpr int kGetKeyCache = kFirstCxiOption + 8;

constexpr size_t kOptimizedSlots = 100;

// The MR cache's monitor evicts memory that has been unmapped.
bool IsMapped(std::span<std::byte> bytes) {
  if (Gpus() != nullptr && Gpus()->GpuOf(bytes)) return true;
  const size_t into_page =
      reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return msync(bytes.data() - into_page, into_page + bytes.size(), MS_ASYNC) == 0;
}

}  // namespace

void ReadCacheVariables(Domain& domain) {
  const bool has_cache =
      Variable("FI_MR_CACHE_MAX_COUNT") != "0" && Variable("FI_MR_CACHE_MONITOR") != "disabled";
  if (Rules().family == Family::kVerbs) domain.caches_keys = has_cache;
  if (Rules().family != Family::kCxi || (domain.mr_mode & FI_MR_PROV_KEY) == 0) return;
  domain.caches_keys = has_cache && IsTrue("FI_CXI_PROV_KEY_CACHE", true);
  domain.reuses_slots = IsTrue("FI_CXI_OPTIMIZED_MRS", true);
}

int ControlDomain(fid* handle, int command, void* value) {
  if (Rules().family != Family::kCxi) return -FI_ENOSYS;
  auto& domain = As<Domain>(handle);
  const bool of_cache = command == kSetKeyCache || command == kGetKeyCache;
  bool& option = of_cache ? domain.caches_keys : domain.reuses_slots;
  if (command == kGetKeyCache || command == kGetOptimizedMrs) {
    *static_cast<bool*>(value) = option;
    return 0;
  }
  if (command != kSetKeyCache && command != kSetOptimizedMrs) return -FI_EINVAL;
  if ((domain.mr_mode & FI_MR_PROV_KEY) == 0) return -FI_EINVAL;
  option = *static_cast<const bool*>(value);
  return 0;
}

void NoteRegistered(Region& region, bool is_dma_buf) {
  if (!IsOn(Hazard::kCachedKeys)) return;
  Domain& domain = *region.domain;
  region.cached = domain.caches_keys && !(is_dma_buf && Rules().family == Family::kVerbs);
  if (region.cached || !domain.reuses_slots) return;
  if ((region.access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) == 0) return;
  const auto slot =
      static_cast<size_t>(std::ranges::find(domain.slots, nullptr) - domain.slots.begin());
  if (slot == kOptimizedSlots) return;
  if (slot == domain.slots.size()) domain.slots.emplace_back();
  domain.slots[slot] = &region;
}

void NoteClosed(const Region& region) {
  Domain& domain = *region.domain;
  const auto slot = std::ranges::find(domain.slots, &region);
  if (!region.cached && slot == domain.slots.end()) return;
  ClosedKey& closed = domain.closed_keys[region.own_key];
  if (region.endpoint) closed.endpoint = region.endpoint->place.endpoint;
  if (region.cached) {
    closed.bytes = region.bytes;
  } else {
    closed.slot = slot - domain.slots.begin();
    *slot = nullptr;
  }
}

std::span<std::byte> ReachOfClosedKey(Endpoint& target, uint64_t key) {
  const ClosedKey* closed = Find(target.domain->closed_keys, key);
  const EndpointId here = target.place.endpoint;
  if (closed == nullptr || closed->endpoint.value_or(here) != here) return {};
  if (!closed->slot) return IsMapped(closed->bytes) ? closed->bytes : std::span<std::byte>();
  const Region* successor = target.domain->slots[*closed->slot];
  return successor != nullptr && successor->endpoint.get() == &target ? successor->bytes
                                                                      : std::span<std::byte>();
}

}  // namespace weft::sim
