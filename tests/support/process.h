#pragma once

#include <chrono>
#include <optional>
#include <source_location>
#include <string>

#include "absl/functional/function_ref.h"
#include "cli/driver/child.h"
#include "cli/driver/line.h"

namespace weft::test {

// Only turns a hang into a failure. No wait is expected to come near it.
inline constexpr Duration kForever = std::chrono::seconds(60);

// Polls `condition` until it holds. Ends the test after kHangTimeout.
void Eventually(absl::FunctionRef<bool()> condition,
                std::source_location where = std::source_location::current());

// Part of a test that runs in a child process. Its failed expectations make Finish fail.
struct Remote {
  // Forks. Call it before this process has a second thread, unless that is what the test is about.
  static Remote Start(absl::FunctionRef<void(driver::Line& parent)> body);

  void Finish();
  // Sends SIGSTOP, and returns once every thread of the child has stopped.
  void Freeze();
  void Thaw();
  // Sends SIGKILL and waits. Unlike the destructor, this lets no signal handler run.
  void Kill();

  driver::Child child;
  driver::Line line;
};

// For a test that changes its process irreversibly.
void InChild(absl::FunctionRef<void()> body);

bool IsSetTo(const char* variable, std::string_view value);

// Sets an environment variable for a scope in which no other thread reads the environment.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value);
  ScopedVariable(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace weft::test
