#include "nccl_api/boundary.h"

#include "core/status.h"
#include "nccl_api/plugin_state.h"

namespace weft::nccl {

Result CallGuarded(std::string_view call, absl::FunctionRef<absl::Status()> body) noexcept {
  try {
    const absl::Status status = body();
    if (!status.ok())
      PluginState::Get().log().ReportFailure(Annotate(absl::StrCat(call, " failed"), status));
    return ToNcclResult(ToResultCode(status));
  } catch (const std::exception& error) {
    return ToNcclResult(ResultFromException(error));
  }
}

Result InvalidArgument(std::string_view call, std::string_view problem) noexcept {
  return CallGuarded(call, [problem] { return absl::InvalidArgumentError(problem); });
}

}  // namespace weft::nccl
