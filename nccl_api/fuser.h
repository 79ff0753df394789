#pragma once

#include <span>
#include <vector>

#include "protocols/node.h"

namespace weft::nccl {

// Implements makeVDevice so that no NCCL release loses a NIC through it. Thread-safe.
//
// NCCL 2.24 to 2.26 call it for every device, even a single one. If the device count has then
// grown, they drop all but the new devices. So single devices are added as soon as any devices are
// really fused, and no sooner: where their path search fails, these releases need device 0.
class Fuser : Pinned {
 public:
  // `version` is the net ABI version. A Cancelled status is a refusal, not a failure.
  absl::StatusOr<int> Fuse(int version, Node& node, std::span<const int> members);

 private:
  absl::StatusOr<int> FuseSeveral(Node& node, std::span<const int> members)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<int> KeepAlone(Devices& devices, int member) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  // Devices that NCCL has requested singly, and that have no virtual device yet.
  std::vector<int> deferred_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::nccl
