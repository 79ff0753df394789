#pragma once

#include <exception>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "nccl_api/abi.h"

// Where statuses become NCCL's codes, and exceptions stop.

namespace weft::nccl {

Result ResultOfFailure(absl::StatusCode code);

inline Result ResultOf(absl::StatusCode code) {
  return code == absl::StatusCode::kOk ? Result::kSuccess : ResultOfFailure(code);
}

// Runs one of NCCL's calls, and logs its failure under NCCL's name for it.
Result Perform(std::string_view call, absl::FunctionRef<absl::Status()> body) noexcept;

// For the data path, which builds no status while all is well.
[[gnu::cold]] Result Refuse(std::string_view call, std::string_view problem) noexcept;
[[gnu::cold]] Result Survive(std::string_view call, const std::exception& error) noexcept;

}  // namespace weft::nccl
