#pragma once

#include <chrono>
#include <optional>
#include <source_location>
#include <string>

#include "absl/functional/function_ref.h"
#include "cli/driver/child.h"
#include "cli/driver/line.h"

namespace weft::test {

// Only turns a hang into a failure; nothing is expected to come near it.
inline constexpr Duration kForever = std::chrono::seconds(60);

// Repeats `condition` until it holds.
void Eventually(absl::FunctionRef<bool()> condition,
                std::source_location where = std::source_location::current());

// Part of a test that runs in another process. Its failed expectations fail Finish.
struct Remote {
  // Start it before this process has a second thread, unless the test is about just that.
  static Remote Start(absl::FunctionRef<void(driver::Line& parent)> body);

  void Finish();
  // Returns once every thread of it has stopped.
  void Freeze();
  void Thaw();
  // Returns once it is dead. Unlike dropping it, this lets no handler run.
  void Kill();

  driver::Child child;
  driver::Line line;
};

// For a test that changes its process for good.
void InChild(absl::FunctionRef<void()> body);

bool IsSetTo(const char* variable, std::string_view value);

// Sets a variable for a scope in which no other thread reads the environment.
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
