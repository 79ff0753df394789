#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/status.h"
#include "nccl_api/abi.h"

// Where statuses become NCCL's codes, and exceptions stop.

namespace weft::nccl {

constexpr Result ResultOf(Blame blame) { return static_cast<Result>(blame); }
static_assert(ResultOf(Blame::kNone) == Result::kSuccess);
static_assert(ResultOf(Blame::kHost) == Result::kSystemError);
static_assert(ResultOf(Blame::kArgument) == Result::kInvalidArgument);
static_assert(ResultOf(Blame::kUsage) == Result::kInvalidUsage);
static_assert(ResultOf(Blame::kPeer) == Result::kRemoteError);

// Runs one of NCCL's calls, and logs its failure under NCCL's name for it.
Result Perform(std::string_view call, absl::FunctionRef<absl::Status()> body) noexcept;

// For the data path, which builds no status while all is well.
[[gnu::cold]] Result Refuse(std::string_view call, std::string_view problem) noexcept;

}  // namespace weft::nccl
