#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/status.h"
#include "nccl_api/abi.h"

// The C boundary: converts statuses and exceptions to NCCL's result codes.

namespace weft::nccl {

constexpr Result ToNcclResult(ResultCode code) { return static_cast<Result>(code); }
static_assert(ToNcclResult(ResultCode::kSuccess) == Result::kSuccess);
static_assert(ToNcclResult(ResultCode::kSystemError) == Result::kSystemError);
static_assert(ToNcclResult(ResultCode::kInvalidArgument) == Result::kInvalidArgument);
static_assert(ToNcclResult(ResultCode::kInvalidUsage) == Result::kInvalidUsage);
static_assert(ToNcclResult(ResultCode::kRemoteError) == Result::kRemoteError);

// Runs `body`, catches its exceptions, and logs a failure under `call`, NCCL's name for the call.
Result CallGuarded(std::string_view call, absl::FunctionRef<absl::Status()> body) noexcept;

// Logs `problem` and returns kInvalidArgument. For the data path, which avoids absl::Status.
[[gnu::cold]] Result InvalidArgument(std::string_view call, std::string_view problem) noexcept;

}  // namespace weft::nccl
