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
using Where = std::source_location;

// Decides how this process handles a failure or a skip, and how it waits.
class Referee {
 public:
  // Call before any other function here. The handler serves for the rest of the process.
  static void Appoint(Referee& referee);
  static Referee& Current();

  // Whether to require Weft's exact result codes and messages, and outputs that NCCL ignores.
  virtual bool pedantic() const = 0;
  // Neither returns.
  virtual void Fail(const std::string& reason, Where where) = 0;
  virtual void Skip(const std::string& reason) = 0;
  // Reports a failure where throwing is not allowed, as in a destructor. May return.
  virtual void Object(const std::string& reason) = 0;
  virtual void Await(const char* what, absl::FunctionRef<bool()> condition, Where where) = 0;
  virtual void Overhear(nccl::LogLevel /*level*/, const char* /*text*/) {}

 protected:
  ~Referee() = default;
};

inline bool Pedantic() { return Referee::Current().pedantic(); }

[[noreturn]] void Fail(const std::string& reason, Where where = Where::current());
[[noreturn]] void Skip(const std::string& reason);

inline void Require(bool holds, const char* otherwise, Where where = Where::current()) {
  if (!holds) Fail(otherwise, where);
}
void Succeed(const char* call, Result result, Where where = Where::current());
void Succeed(const absl::Status& status, Where where = Where::current());
template <typename T>
T Succeed(absl::StatusOr<T> result, Where where = Where::current()) {
  Succeed(result.status(), where);
  return *std::move(result);
}

// Polls `condition` until it is true. `what` must be a literal that completes "waiting for ...".
inline void Await(const char* what, absl::FunctionRef<bool()> condition,
                  Where where = Where::current()) {
  Referee::Current().Await(what, condition, where);
}

// CaptureLog is the logger to pass to init. TakeWarnings returns and clears the warnings so far.
void CaptureLog(nccl::LogLevel level, unsigned long, const char*, int, const char* format, ...);
std::vector<std::string> TakeWarnings();
// Like TakeWarnings, for the other log levels. Only the latest 32 messages are kept.
std::vector<std::string> TakeRemarks();

}  // namespace weft::check
