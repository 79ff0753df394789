#include "fabric/key_caching.h"

#include "core/status.h"

namespace weft::fabric {
namespace {

// From cxi's own header, which only a libfabric that was built with cxi installs.
constexpr int kFirstCxiCommand = -(0xccc << 16);
constexpr int kCxiSetOptimizedMrs = kFirstCxiCommand + 5;
constexpr int kCxiSetProvKeyCache = kFirstCxiCommand + 7;

}  // namespace

// A cached key of cxi has neither range nor rights, and an optimized one names a slot that the next
// region gets. The variables for the same would also reach an MPI library in this process.
absl::Status DisableKeyCaching(const Library& library, const Nic& nic, fid_domain& domain) {
  if (nic.profile.hardware != Hardware::kCxi) return absl::OkStatus();
  for (const int command : {kCxiSetProvKeyCache, kCxiSetOptimizedMrs}) {
    bool enabled = false;
    WEFT_RETURN_IF_ERROR(
        library.Check("cxi cannot limit a key to its region, as it can from libfabric 1.21 on",
                      fi_control(&domain.fid, command, &enabled)));
  }
  return absl::OkStatus();
}

}  // namespace weft::fabric
