#pragma once

#include <span>
#include <vector>

#include "runtime/runtime.h"

namespace weft::nccl {

// Implements makeVDevice so that no NCCL release loses a NIC through it. Thread-safe.
//
// NCCL 2.24 to 2.26 call it for every device, even a single one. If the device count has then
// grown, they drop all but the new devices. So single devices are added as soon as any devices are
// really fused, and no sooner: where their path search fails, these releases need device 0.
class VDeviceBuilder : NonMovable {
 public:
  // `version` is the net ABI version. A Cancelled status is a refusal, not a failure.
  absl::StatusOr<int> MakeVDevice(int version, Runtime& runtime, std::span<const int> devs);

 private:
  absl::StatusOr<int> MakeFused(Runtime& runtime, std::span<const int> devs)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<int> MakeSingle(DeviceTable& devices, int dev)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  // Devices that NCCL has requested singly, and that have no virtual device yet.
  std::vector<int> deferred_singles_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::nccl
