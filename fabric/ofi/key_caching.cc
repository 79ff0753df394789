#include "fabric/ofi/key_caching.h"

#include "core/status.h"

namespace weft::fabric {
namespace {

// Copied from cxi's header, which is installed only if libfabric was built with cxi.
constexpr int kFirstCxiCommand = -(0xccc << 16);
constexpr int kCxiSetOptimizedMrs = kFirstCxiCommand + 5;
constexpr int kCxiSetProvKeyCache = kFirstCxiCommand + 7;

}  // namespace

// A cached cxi key has no range or access check, and an optimized key names a slot that the next MR
// reuses. The equivalent environment variables would also affect an MPI library in this process.
absl::Status DisableKeyCaching(const Library& library, const Nic& nic, fid_domain& domain) {
  if (!nic.profile.caches_keys) return absl::OkStatus();
  for (const int command : {kCxiSetProvKeyCache, kCxiSetOptimizedMrs}) {
    bool enabled = false;
    WEFT_RETURN_IF_ERROR(
        library.Check("cxi cannot limit a key to its region, as it can from libfabric 1.21 on",
                      fi_control(&domain.fid, command, &enabled)));
  }
  return absl::OkStatus();
}

}  // namespace weft::fabric
