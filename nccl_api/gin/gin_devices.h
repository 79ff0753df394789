#pragma once

#include <memory>
#include <vector>

#include "runtime/device_numbers.h"
#include "runtime/runtime.h"

namespace weft::gin {

// The devices that the GIN and RMA plugins expose. They have the same indices as the net plugin's
// devices, since NCCL before 2.29.7 passes a net device index.
class GinDevices {
 public:
  // `net_runtime` is null if NCCL does not use Weft as its network, and only then is `numbers`
  // used. An error is the reason to decline, and is marked for stderr if only software is missing.
  static absl::StatusOr<GinDevices> Create(const std::shared_ptr<Runtime>& net_runtime,
                                           const Environment& environment, EnvInjector& injector,
                                           Log& log, DeviceNumbers& numbers);

  const std::shared_ptr<Runtime>& runtime() const { return runtime_; }
  // True if the runtime is also the net plugin's.
  bool shares_runtime() const { return shares_runtime_; }
  int count() const { return static_cast<int>(indices_.size()); }
  // Maps NCCL's device index to the runtime's.
  absl::StatusOr<int> IndexOf(int device) const;

 private:
  GinDevices(std::shared_ptr<Runtime> runtime, bool shares_runtime, std::vector<int> indices)
      : runtime_(std::move(runtime)),
        shares_runtime_(shares_runtime),
        indices_(std::move(indices)) {}

  absl::Status CheckGpus() const;

  std::shared_ptr<Runtime> runtime_;
  bool shares_runtime_;
  std::vector<int> indices_;
};

}  // namespace weft::gin
