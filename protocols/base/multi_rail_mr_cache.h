#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocols/base/mr_handle.h"
#include "protocols/control/local_rails.h"

namespace weft {

// Registers memory for one kind of access on all of a worker's rails, if the provider needs that.
// Thread-safe.
class MultiRailMrCache : NonMovable {
 public:
  // Access flags, such as FI_SEND and FI_REMOTE_WRITE, for host and for GPU memory.
  struct Access {
    uint64_t host;
    uint64_t gpu;
    // Whether two handles may share an MR, whose rkey then stays valid until both are deregistered.
    bool may_share_keys = true;
  };

  // A failure to register on the standby is only logged.
  MultiRailMrCache(const control::LocalRails& rails, Access access, const Settings& settings,
                   Log& log);

  absl::StatusOr<std::unique_ptr<MrHandle>> Register(
      std::span<std::byte> bytes, std::optional<fabric::GpuMemoryAttr> on_gpu = {});
  // Returns the first failure among the rails.
  static absl::Status Deregister(std::unique_ptr<MrHandle> mr_handle);

  // Used in place of a null handle. It covers no memory if the provider needs registration.
  MrHandle& unregistered() { return unregistered_; }

 private:
  struct RailCaches {
    RailCaches(fabric::MrRegistrar& registrar, Access access, bool share)
        : host(registrar, access.host, share), gpu(registrar, access.gpu, share) {}

    fabric::MrCache host;
    fabric::MrCache gpu;
  };

  absl::Status DupDmaBufFd(fabric::GpuMemoryAttr& on_gpu) const;
  absl::StatusOr<fabric::MrCache::MrRef> AcquireOn(
      control::LocalRail rail, std::span<std::byte> bytes,
      const std::optional<fabric::GpuMemoryAttr>& on_gpu);

  const control::LocalRails& rails_;
  Log& log_;
  std::vector<std::unique_ptr<RailCaches>> caches_;
  MrHandle unregistered_{.start = 0, .end = 0, .cache = this};
};

}  // namespace weft
