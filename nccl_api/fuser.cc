#include "nccl_api/fuser.h"

#include <utility>

namespace weft::nccl {

absl::StatusOr<int> Fuser::Fuse(int version, Node& node, std::span<const int> members) {
  Guard guard(mutex_);
  Devices& devices = node.devices();
  if (members.size() == 1) {
    return version <= 10 ? KeepAlone(devices, members.front()) : devices.Fuse(members);
  }
  absl::StatusOr<int> fused = FuseSeveral(node, members);
  if (fused.ok()) return fused;
  // NCCL 2.24 and 2.25 cannot handle an error here: they fail, or lose the member devices.
  if (version == 9) {
    WEFT_ASSIGN_OR_RETURN(const int first, KeepAlone(devices, members.front()));
    for (const int member : members.subspan(1)) {
      WEFT_RETURN_IF_ERROR(KeepAlone(devices, member).status());
    }
    if (!absl::IsCancelled(fused.status())) node.log().Warn(fused.status().message());
    return first;
  }
  // After an error NCCL 2.26 asks for each member device singly, but skips device 0.
  if (version == 10 && members.front() == 0) WEFT_RETURN_IF_ERROR(KeepAlone(devices, 0).status());
  return fused;
}

absl::StatusOr<int> Fuser::FuseSeveral(Node& node, std::span<const int> members) {
  if (node.protocol().most_rails == 1) {
    node.log().Info("devices are not fused, as sendrecv uses one rail");
    return absl::CancelledError();
  }
  WEFT_ASSIGN_OR_RETURN(const int fused, node.devices().Fuse(members));
  for (const int member : std::exchange(deferred_, {})) {
    WEFT_RETURN_IF_ERROR(KeepAlone(node.devices(), member).status());
  }
  return fused;
}

absl::StatusOr<int> Fuser::KeepAlone(Devices& devices, int member) {
  if (!devices.fusions().empty()) return devices.Fuse({&member, 1});
  WEFT_RETURN_IF_ERROR(devices.At(member).status());
  deferred_.push_back(member);
  return member;
}

}  // namespace weft::nccl
