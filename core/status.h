#pragma once

#include <exception>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace weft {

// Whose fault a failure is. The numbers are those of NCCL's results, so that the data path can
// return through the C boundary with a jump.
enum class [[nodiscard]] Blame : int {
  kNone = 0,
  // Any other code: this host's libraries or resources failed.
  kHost = 2,
  // InvalidArgument: the caller passed a bad value.
  kArgument = 4,
  // FailedPrecondition: the caller's order of calls, or the job's configuration, is wrong.
  kUsage = 5,
  // Unavailable: the peer closed, refused or stopped answering.
  kPeer = 6,
};

Blame BlameFor(const absl::Status& status);

// For an exception that has been caught. Says so on stderr without allocating, as most likely
// memory has run out.
[[gnu::cold]] Blame Survive(const std::exception& error) noexcept;

// The same status, with `context` in front of its message.
absl::Status Annotate(std::string_view context, const absl::Status& status);

// An alarming failure, such as a dead peer, must be seen even if NCCL prints no warnings.
absl::Status MarkAlarming(absl::Status status);
bool IsAlarming(const absl::Status& status);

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
