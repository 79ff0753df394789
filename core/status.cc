#include "core/status.h"

#include "absl/strings/cord.h"

namespace weft {
namespace {

constexpr std::string_view kAlarming = "weft/alarming";

}  // namespace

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
