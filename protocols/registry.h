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
  // `access` is a set of libfabric's FI_SEND, FI_REMOTE_WRITE and so on.
  // Beyond `own_rails` there may be a standby, whose failure is only logged.
  Registry(const fabric::Rails& rails, size_t own_rails, uint64_t access, const Settings& settings,
           Log& log);

  absl::StatusOr<std::unique_ptr<Registration>> Register(std::span<std::byte> bytes);
  // Reports the first failure.
  static absl::Status Deregister(std::unique_ptr<Registration> registration);

  // Stands in for a null handle. It covers nothing where registration is needed.
  Registration& unregistered() { return unregistered_; }

 private:
  const fabric::Rails& rails_;
  const size_t own_rails_;
  Log& log_;
  std::vector<std::unique_ptr<fabric::RegionCache>> caches_;
  Registration unregistered_{.start = 0, .end = 0, .registry = this};
};

}  // namespace weft
