#pragma once

#include <chrono>
#include <csignal>
#include <optional>
#include <source_location>
#include <string>

#include "absl/functional/function_ref.h"
#include "cli/driver/bootstrap_socket.h"
#include "cli/driver/child_process.h"

namespace weft::test {

// Only turns a hang into a failure. No wait is expected to come near it.
inline constexpr Duration kHangTimeout = std::chrono::seconds(60);

// Polls `condition` until it holds. Ends the test after kHangTimeout.
void Eventually(absl::FunctionRef<bool()> condition,
                std::source_location where = std::source_location::current());

// Part of a test that runs in a child process. Its failed expectations make Finish fail.
struct ChildTest {
  // Forks. Call it before this process has a second thread, unless that is what the test is about.
  static ChildTest Start(absl::FunctionRef<void(driver::BootstrapSocket& parent)> body);

  void Finish();
  void Freeze() { child.Stop(); }
  void Thaw() { child.Signal(SIGCONT); }
  // Unlike the destructor, this lets no signal handler run.
  void Kill() { child.Kill(kHangTimeout); }

  driver::ChildProcess child;
  driver::BootstrapSocket socket;
};

// For a test that changes its process irreversibly.
void RunInChild(absl::FunctionRef<void()> body);

bool EnvEquals(const char* variable, std::string_view value);

// Sets an environment variable for a scope in which no other thread reads the environment.
class ScopedEnv {
 public:
  ScopedEnv(const char* name, const char* value);
  ScopedEnv(const ScopedEnv&) = delete;
  ~ScopedEnv();

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

}  // namespace weft::test
