#pragma once

#include <memory>
#include <span>
#include <vector>

#include "fabric/rail.h"
#include "protocols/registration.h"

namespace weft {

// Registers memory for one kind of access on all of a worker's rails, if the provider needs that.
// Thread-safe.
class Registry : Pinned {
 public:
  // Access flags, such as FI_SEND and FI_REMOTE_WRITE, for host and for GPU memory.
  struct Access {
    uint64_t to_host;
    uint64_t to_gpu;
    // Whether two handles may share an MR, whose rkey then stays valid until both are deregistered.
    bool may_share_keys = true;
  };

  // A rail after the first `primary_rails` is a standby. A failure to register there is only
  // logged.
  Registry(const fabric::Rails& rails, size_t own_rails, Access access, const Settings& settings,
           Log& log);

  absl::StatusOr<std::unique_ptr<Registration>> Register(std::span<std::byte> bytes,
                                                         std::optional<fabric::OnGpu> on_gpu = {});
  // Returns the first failure among the rails.
  static absl::Status Deregister(std::unique_ptr<Registration> registration);

  // Used in place of a null handle. It covers no memory if the provider needs registration.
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
