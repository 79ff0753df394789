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
      GetEnv("FI_MR_CACHE_MAX_COUNT") != "0" && GetEnv("FI_MR_CACHE_MONITOR") != "disabled";
  if (Model().family == Family::kVerbs) domain.caches_keys = has_cache;
  if (Model().family != Family::kCxi || (domain.mr_mode & FI_MR_PROV_KEY) == 0) return;
  domain.caches_keys = has_cache && EnvBool("FI_CXI_PROV_KEY_CACHE", true);
  domain.uses_optimized_mrs = EnvBool("FI_CXI_OPTIMIZED_MRS", true);
}

int DomainControl(fid* handle, int command, void* value) {
  if (Model().family != Family::kCxi) return -FI_ENOSYS;
  auto& domain = As<Domain>(handle);
  const bool of_cache = command == kSetKeyCache || command == kGetKeyCache;
  bool& option = of_cache ? domain.caches_keys : domain.uses_optimized_mrs;
  if (command == kGetKeyCache || command == kGetOptimizedMrs) {
    *static_cast<bool*>(value) = option;
    return 0;
  }
  if (command != kSetKeyCache && command != kSetOptimizedMrs) return -FI_EINVAL;
  if ((domain.mr_mode & FI_MR_PROV_KEY) == 0) return -FI_EINVAL;
  option = *static_cast<const bool*>(value);
  return 0;
}

void OnMrRegistered(MemoryRegion& region, bool is_dma_buf) {
  if (!IsEnabled(Hazard::kCachedKeys)) return;
  Domain& domain = *region.domain;
  region.cached = domain.caches_keys && !(is_dma_buf && Model().family == Family::kVerbs);
  if (region.cached || !domain.uses_optimized_mrs) return;
  if ((region.access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) == 0) return;
  const auto slot = static_cast<size_t>(std::ranges::find(domain.optimized_slots, nullptr) -
                                        domain.optimized_slots.begin());
  if (slot == kOptimizedSlots) return;
  if (slot == domain.optimized_slots.size()) domain.optimized_slots.emplace_back();
  domain.optimized_slots[slot] = &region;
}

void OnMrClosed(const MemoryRegion& region) {
  Domain& domain = *region.domain;
  const auto slot = std::ranges::find(domain.optimized_slots, &region);
  if (!region.cached && slot == domain.optimized_slots.end()) return;
  ClosedKey& closed = domain.closed_keys[region.assigned_key];
  if (region.endpoint) closed.endpoint = region.endpoint->address.endpoint;
  if (region.cached) {
    closed.bytes = region.bytes;
  } else {
    closed.slot = slot - domain.optimized_slots.begin();
    *slot = nullptr;
  }
}

std::span<std::byte> BytesOfClosedKey(Endpoint& target, uint64_t key) {
  const ClosedKey* closed = Find(target.domain->closed_keys, key);
  const EndpointId here = target.address.endpoint;
  if (closed == nullptr || closed->endpoint.value_or(here) != here) return {};
  if (!closed->slot) return IsMapped(closed->bytes) ? closed->bytes : std::span<std::byte>();
  const MemoryRegion* successor = target.domain->optimized_slots[*closed->slot];
  return successor != nullptr && successor->endpoint.get() == &target ? successor->bytes
                                                                      : std::span<std::byte>();
}

}  // namespace weft::sim
