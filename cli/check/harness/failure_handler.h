#pragma once

#include <source_location>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "cli/driver/plugin.h"

// Assertions, waits and log capture for the cases. All functions are thread-safe.

namespace weft::check {

using driver::Handle;
using driver::Plugin;
using nccl::Result;
using SourceLocation = std::source_location;

// Decides how this process handles a failure or a skip, and how it waits.
class FailureHandler {
 public:
  // Call before any other function here. The handler serves for the rest of the process.
  static void Install(FailureHandler& handler);
  static FailureHandler& Current();

  // Whether to require Weft's exact result codes and messages, and outputs that NCCL ignores.
  virtual bool pedantic() const = 0;
  // Neither returns.
  virtual void Fail(const std::string& reason, SourceLocation where) = 0;
  virtual void Skip(const std::string& reason) = 0;
  // Reports a failure where throwing is not allowed, as in a destructor. May return.
  virtual void FailNoThrow(const std::string& reason) = 0;
  virtual void Await(const char* what, absl::FunctionRef<bool()> condition,
                     SourceLocation where) = 0;
  virtual void OnLog(nccl::LogLevel /*level*/, const char* /*text*/) {}

 protected:
  ~FailureHandler() = default;
};

inline bool IsPedantic() { return FailureHandler::Current().pedantic(); }

[[noreturn]] void Fail(const std::string& reason, SourceLocation where = SourceLocation::current());
[[noreturn]] void Skip(const std::string& reason);

inline void Require(bool ok, const char* message,
                    SourceLocation where = SourceLocation::current()) {
  if (!ok) Fail(message, where);
}
void RequireOk(const char* call, Result result, SourceLocation where = SourceLocation::current());
void RequireOk(const absl::Status& status, SourceLocation where = SourceLocation::current());
template <typename T>
T RequireOk(absl::StatusOr<T> result, SourceLocation where = SourceLocation::current()) {
  RequireOk(result.status(), where);
  return *std::move(result);
}

// Polls `condition` until it is true. `what` must be a literal that completes "waiting for ...".
inline void Await(const char* what, absl::FunctionRef<bool()> condition,
                  SourceLocation where = SourceLocation::current()) {
  FailureHandler::Current().Await(what, condition, where);
}

// CaptureLog is the logger to pass to init. TakeWarnings returns and clears the warnings so far.
void CaptureLog(nccl::LogLevel level, unsigned long, const char*, int, const char* format, ...);
std::vector<std::string> TakeWarnings();
// Like TakeWarnings, for the other log levels. Only the latest 32 messages are kept.
std::vector<std::string> TakeInfoLogs();

}  // namespace weft::check
