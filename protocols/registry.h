#pragma once

#include <memory>
#include <span>
#include <vector>

#include "fabric/rail.h"
#include "protocols/registration.h"

namespace weft {

// Registers memory for one kind of access on all of a station's rails, if the provider needs that.
// Thread-safe.
class Registry : Pinned {
 public:
  // Each is a set of libfabric's FI_SEND, FI_REMOTE_WRITE and so on.
  struct Access {
    uint64_t to_host;
    uint64_t to_gpu;
    // Whether two registrations may have one key, which then lasts until both have gone.
    bool may_share_keys = true;
  };

  // Beyond `own_rails` there may be a standby, whose failure is only logged.
  Registry(const fabric::Rails& rails, size_t own_rails, Access access, const Settings& settings,
           Log& log);

  absl::StatusOr<std::unique_ptr<Registration>> Register(std::span<std::byte> bytes,
                                                         std::optional<fabric::OnGpu> on_gpu = {});
  // Reports the first failure.
  static absl::Status Deregister(std::unique_ptr<Registration> registration);

  // Stands in for a null handle. It covers nothing where registration is needed.
  Registration& unregistered() { return unregistered_; }

 private:
  struct Caches {
    Caches(fabric::Registrar& registrar, Access access, bool share)
        : of_host(registrar, access.to_host, share), of_gpu(registrar, access.to_gpu, share) {}

    fabric::RegionCache of_host;
    fabric::RegionCache of_gpu;
  };

  absl::Status KeepDmaBuf(fabric::OnGpu& on_gpu) const;
  absl::StatusOr<fabric::RegionCache::Claim> ClaimOn(size_t rail, std::span<std::byte> bytes,
                                                     const std::optional<fabric::OnGpu>& on_gpu);

  const fabric::Rails& rails_;
  const size_t own_rails_;
  Log& log_;
  std::vector<std::unique_ptr<Caches>> caches_;
  Registration unregistered_{.start = 0, .end = 0, .registry = this};
};

}  // namespace weft
