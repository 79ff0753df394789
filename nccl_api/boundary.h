#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/status.h"
#include "nccl_api/abi.h"

// The C boundary: converts statuses and exceptions to NCCL's result codes.

namespace weft::nccl {

constexpr Result ResultOf(Blame blame) { return static_cast<Result>(blame); }
static_assert(ResultOf(Blame::kNone) == Result::kSuccess);
static_assert(ResultOf(Blame::kHost) == Result::kSystemError);
static_assert(ResultOf(Blame::kArgument) == Result::kInvalidArgument);
static_assert(ResultOf(Blame::kUsage) == Result::kInvalidUsage);
static_assert(ResultOf(Blame::kPeer) == Result::kRemoteError);

// Runs `body`, catches its exceptions, and logs a failure under `call`, NCCL's name for the call.
Result Perform(std::string_view call, absl::FunctionRef<absl::Status()> body) noexcept;

// Logs `problem` and returns kInvalidArgument. For the data path, which avoids absl::Status.
[[gnu::cold]] Result Refuse(std::string_view call, std::string_view problem) noexcept;

}  // namespace weft::nccl
