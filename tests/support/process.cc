#include "tests/support/process.h"

#include <sched.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

#include "tests/support/must.h"

namespace weft::test {

void Eventually(absl::FunctionRef<bool()> condition, std::source_location where) {
  for (const Instant deadline = Clock::now() + kForever; !condition(); sched_yield()) {
    if (Clock::now() > deadline) Must(absl::DeadlineExceededError("it never happened"), where);
  }
}

Remote Remote::Start(absl::FunctionRef<void(driver::Line& parent)> body) {
  auto ends = Must(driver::Line::Pair(kForever));
  driver::Child child = Must(driver::Child::Fork([&]() -> absl::Status {
    try {
      body(ends.second);
    } catch (const std::exception& error) {
      return absl::InternalError(error.what());
    }
    return testing::Test::HasFailure() ? absl::InternalError("the child failed") : absl::OkStatus();
  }));
  return {std::move(child), std::move(ends.first)};
}

void Remote::Finish() { Must(child.Await(2 * kForever)); }

void Remote::Freeze() {
  kill(child.process(), SIGSTOP);
  waitpid(child.process(), nullptr, WUNTRACED);
}

void Remote::Thaw() { kill(child.process(), SIGCONT); }

void Remote::Kill() {
  kill(child.process(), SIGKILL);
  child.Await(kForever).IgnoreError();
}

void InChild(absl::FunctionRef<void()> body) {
  Remote::Start([body](driver::Line&) { body(); }).Finish();
}

// NOLINTBEGIN(concurrency-mt-unsafe)
bool IsSetTo(const char* variable, std::string_view value) {
  const char* found = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): no thread sets any
  return found != nullptr && found == value;
}

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value, 1);
}

ScopedVariable::~ScopedVariable() {
  if (before_) {
    setenv(name_, before_->c_str(), 1);
  } else {
    unsetenv(name_);
  }
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace weft::test
