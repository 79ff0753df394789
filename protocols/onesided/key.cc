#include "protocols/onesided/key.h"

namespace weft::onesided {

absl::Status Explain(Refusal refusal) {
  switch (refusal) {
    case Refusal::kNone:
      return absl::OkStatus();
    case Refusal::kStaleKey:
      return absl::FailedPreconditionError(
          "the key is stale: the peer has deregistered its region");
    case Refusal::kOutOfRange:
      return absl::OutOfRangeError("the remote range lies outside the region of its key");
    case Refusal::kNoRight:
      return absl::PermissionDeniedError("the remote region was registered without that right");
    case Refusal::kMisaligned:
      return absl::UnimplementedError("an atomic's word must be aligned to its width");
    case Refusal::kMalformed:
      break;
  }
  return absl::InvalidArgumentError("the peer cannot serve the request; is the key damaged?");
}

absl::StatusOr<Key> Key::Unpack(std::span<const std::byte> bytes) {
  const std::optional<Key> key = Consume<Key>(bytes);
  if (!key || !key->sound()) return absl::InvalidArgumentError("the bytes are not a packed key");
  return *key;
}

}  // namespace weft::onesided
