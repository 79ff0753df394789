#pragma once

#include <span>
#include <vector>

#include "protocols/node.h"

namespace weft::nccl {

// Answers makeVDevice so that no release of NCCL loses a NIC by it. Thread-safe.
//
// NCCL 2.24 to 2.26 ask for every device, single ones too. If the number of devices has then grown,
// they drop all but the new ones. So single devices are added as soon as any are really fused, and
// no sooner: where their search finds no path, these releases need device 0 to be there.
class Fuser : Pinned {
 public:
  // `version` is the table's. Cancelled is a refusal that is no failure.
  absl::StatusOr<int> Fuse(int version, Node& node, std::span<const int> members);

 private:
  absl::StatusOr<int> FuseSeveral(Node& node, std::span<const int> members)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<int> KeepAlone(Devices& devices, int member) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  // Those asked for alone, and not added yet.
  std::vector<int> deferred_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::nccl
