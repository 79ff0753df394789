#pragma once

#include <source_location>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "cli/driver/plugin.h"

// How a step fails, waits and hears the plugin's log. All of it is thread-safe.

namespace weft::check {

using driver::Handle;
using driver::Plugin;
using nccl::Result;
using Where = std::source_location;

// Decides what a failure does to this process.
class Referee {
 public:
  // Before any step, and for the rest of the process.
  static void Appoint(Referee& referee);
  static Referee& Current();

  // Whether to demand Weft's own codes and wording, and more than NCCL looks at.
  virtual bool pedantic() const = 0;
  // Neither returns.
  virtual void Fail(const std::string& reason, Where where) = 0;
  virtual void Skip(const std::string& reason) = 0;
  // A failure where nothing may be thrown. It may return.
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

// Repeats `condition` until it holds. `what` is a literal that follows "waiting for".
inline void Await(const char* what, absl::FunctionRef<bool()> condition,
                  Where where = Where::current()) {
  Referee::Current().Await(what, condition, where);
}

// A logger for init, and the warnings that it has been given since the last look.
void CaptureLog(nccl::LogLevel level, unsigned long, const char*, int, const char* format, ...);
std::vector<std::string> TakeWarnings();
// The same for its other messages, of which only the latest are kept.
std::vector<std::string> TakeRemarks();

}  // namespace weft::check
