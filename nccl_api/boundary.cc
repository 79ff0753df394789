#include "nccl_api/boundary.h"

#include <cstdio>

#include "core/status.h"
#include "nccl_api/root.h"

namespace weft::nccl {

Result ResultOfFailure(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return Result::kInvalidArgument;
    case absl::StatusCode::kFailedPrecondition:
      return Result::kInvalidUsage;
    case absl::StatusCode::kUnavailable:
      return Result::kRemoteError;
    default:
      return Result::kSystemError;
  }
}

Result Perform(std::string_view call, absl::FunctionRef<absl::Status()> body) noexcept {
  try {
    const absl::Status status = body();
    if (!status.ok()) Root::Get().log().Failure(Annotate(absl::StrCat(call, " failed"), status));
    return ResultOf(status.code());
  } catch (const std::exception& error) {
    return Survive(call, error);
  }
}

Result Refuse(std::string_view call, std::string_view problem) noexcept {
  return Perform(call, [problem] { return absl::InvalidArgumentError(problem); });
}

Result Survive(std::string_view call, const std::exception& error) noexcept {
  // Most likely memory has run out, so this allocates none.
  std::fprintf(stderr, "Weft: %.*s failed: %s\n", static_cast<int>(call.size()), call.data(),
               error.what());
  return Result::kSystemError;
}

}  // namespace weft::nccl
