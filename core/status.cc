#include "core/status.h"

#include <cstdio>

#include "absl/strings/cord.h"

namespace weft {
namespace {

constexpr std::string_view kStderrPayload = "weft/stderr";

}  // namespace

ResultCode ToResultCode(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return ResultCode::kSuccess;
    case absl::StatusCode::kInvalidArgument:
      return ResultCode::kInvalidArgument;
    case absl::StatusCode::kFailedPrecondition:
      return ResultCode::kInvalidUsage;
    case absl::StatusCode::kUnavailable:
      return ResultCode::kRemoteError;
    default:
      return ResultCode::kSystemError;
  }
}

ResultCode ResultFromException(const std::exception& error) noexcept {
  std::fprintf(stderr, "Weft: a call failed: %s\n", error.what());
  return ResultCode::kSystemError;
}

absl::Status Annotate(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(), absl::StrCat(context, ": ", status.message()));
  return GoesToStderr(status) ? MarkForStderr(std::move(annotated)) : annotated;
}

absl::Status MarkForStderr(absl::Status status) {
  status.SetPayload(kStderrPayload, absl::Cord());
  return status;
}

bool GoesToStderr(const absl::Status& status) {
  return status.GetPayload(kStderrPayload).has_value();
}

}  // namespace weft
