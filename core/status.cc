#include "core/status.h"

#include <cstdio>

#include "absl/strings/cord.h"

namespace weft {
namespace {

constexpr std::string_view kAlarming = "weft/alarming";

}  // namespace

Blame BlameFor(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return Blame::kNone;
    case absl::StatusCode::kInvalidArgument:
      return Blame::kArgument;
    case absl::StatusCode::kFailedPrecondition:
      return Blame::kUsage;
    case absl::StatusCode::kUnavailable:
      return Blame::kPeer;
    default:
      return Blame::kHost;
  }
}

Blame Survive(const std::exception& error) noexcept {
  std::fprintf(stderr, "Weft: a call failed: %s\n", error.what());
  return Blame::kHost;
}

absl::Status Annotate(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(), absl::StrCat(context, ": ", status.message()));
  return IsAlarming(status) ? MarkAlarming(std::move(annotated)) : annotated;
}

absl::Status MarkAlarming(absl::Status status) {
  status.SetPayload(kAlarming, absl::Cord());
  return status;
}

bool IsAlarming(const absl::Status& status) { return status.GetPayload(kAlarming).has_value(); }

}  // namespace weft
