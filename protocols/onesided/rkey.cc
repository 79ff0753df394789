#include "protocols/onesided/rkey.h"

namespace weft::onesided {

absl::Status AccessErrorToStatus(AccessError error) {
  switch (error) {
    case AccessError::kNone:
      return absl::OkStatus();
    case AccessError::kStaleKey:
      return absl::FailedPreconditionError(
          "the key is stale: the peer has deregistered its region");
    case AccessError::kOutOfRange:
      return absl::OutOfRangeError("the remote range lies outside the region of its key");
    case AccessError::kNoPermission:
      return absl::PermissionDeniedError(
          "the remote region was registered without that access flag");
    case AccessError::kMisaligned:
      return absl::UnimplementedError("an atomic's word must be aligned to its width");
    case AccessError::kMalformed:
      break;
  }
  return absl::InvalidArgumentError("the peer cannot serve the request; is the key damaged?");
}

absl::StatusOr<Rkey> Rkey::Unpack(std::span<const std::byte> bytes) {
  const std::optional<Rkey> rkey = ReadPod<Rkey>(bytes);
  if (!rkey || !rkey->is_valid())
    return absl::InvalidArgumentError("the bytes are not a packed key");
  return *rkey;
}

}  // namespace weft::onesided
