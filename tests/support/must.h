#pragma once

#include <gmock/gmock.h>

#include <optional>
#include <source_location>
#include <stdexcept>
#include <utility>

#include "core/status.h"

namespace weft::test {

// Throws if `status` is an error, which ends the test from any call depth.
inline void Must(const absl::Status& status,
                 std::source_location where = std::source_location::current()) {
  if (status.ok()) return;
  throw std::runtime_error(
      absl::StrCat(where.file_name(), ":", where.line(), ": ", status.ToString()));
}

template <typename T>
T Must(absl::StatusOr<T> result, std::source_location where = std::source_location::current()) {
  Must(result.status(), where);
  return *std::move(result);
}

template <typename T>
T Must(std::optional<T> value, std::source_location where = std::source_location::current()) {
  if (value) return *std::move(value);
  throw std::runtime_error(absl::StrCat(where.file_name(), ":", where.line(), ": no value"));
}

// The message of a failure; empty for success.
inline std::string ErrorOf(const absl::Status& status) { return std::string(status.message()); }

template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return ErrorOf(result.status());
}

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

}  // namespace weft::test
