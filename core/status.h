#pragma once

#include <exception>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace weft {

// The class of a failure. The values equal ncclResult_t's, so that the data path can return through
// the C boundary with a tail call.
enum class [[nodiscard]] ResultCode : int {
  kSuccess = 0,
  // Any status code not listed below: a local library or resource failed.
  kSystemError = 2,
  // InvalidArgument: the caller passed a bad value.
  kInvalidArgument = 4,
  // FailedPrecondition: the caller's order of calls, or the job's configuration, is wrong.
  kInvalidUsage = 5,
  // Unavailable: the peer closed, refused or stopped answering.
  kRemoteError = 6,
};

ResultCode ToResultCode(const absl::Status& status);

// Prints a caught exception to stderr and returns kSystemError. Does not allocate, because the
// exception is most likely std::bad_alloc.
[[gnu::cold]] ResultCode ResultFromException(const std::exception& error) noexcept;

// Returns `status` with `context` prepended to its message.
absl::Status Annotate(std::string_view context, const absl::Status& status);

// Marks a failure, such as a lost peer, that the user must see even if NCCL hides warnings.
absl::Status MarkForStderr(absl::Status status);
bool GoesToStderr(const absl::Status& status);

}  // namespace weft

#define WEFT_RETURN_IF_ERROR(expression)                                                \
  do {                                                                                  \
    if (absl::Status weft_status = (expression); !weft_status.ok()) return weft_status; \
  } while (false)

#define WEFT_ASSIGN_OR_RETURN(target, expression) \
  WEFT_ASSIGN_THROUGH(WEFT_JOIN(weft_result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `result` and `target` are declarations.
#define WEFT_ASSIGN_THROUGH(result, target, expression) \
  auto result = (expression);                           \
  if (!result.ok()) return std::move(result).status();  \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define WEFT_JOIN(a, b) WEFT_JOIN_EXPANDED(a, b)
#define WEFT_JOIN_EXPANDED(a, b) a##b
