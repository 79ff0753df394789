#include "nccl_api/boundary.h"

#include "core/status.h"
#include "nccl_api/root.h"

namespace weft::nccl {

Result Perform(std::string_view call, absl::FunctionRef<absl::Status()> body) noexcept {
  try {
    const absl::Status status = body();
    if (!status.ok()) Root::Get().log().Failure(Annotate(absl::StrCat(call, " failed"), status));
    return ResultOf(BlameFor(status));
  } catch (const std::exception& error) {
    return ResultOf(Survive(error));
  }
}

Result Refuse(std::string_view call, std::string_view problem) noexcept {
  return Perform(call, [problem] { return absl::InvalidArgumentError(problem); });
}

}  // namespace weft::nccl
