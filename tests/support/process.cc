#include "tests/support/process.h"

#include <sched.h>

#include <cstdlib>

#include "tests/support/must.h"

namespace weft::test {

void Eventually(absl::FunctionRef<bool()> condition, std::source_location where) {
  for (const Instant deadline = Clock::now() + kHangTimeout; !condition(); sched_yield()) {
    if (Clock::now() > deadline) Must(absl::DeadlineExceededError("it never happened"), where);
  }
}

ChildTest ChildTest::Start(absl::FunctionRef<void(driver::BootstrapSocket& parent)> body) {
  auto ends = Must(driver::BootstrapSocket::CreatePair(kHangTimeout));
  driver::ChildProcess child = Must(driver::ChildProcess::Fork([&]() -> absl::Status {
    try {
      body(ends.second);
    } catch (const std::exception& error) {
      return absl::InternalError(error.what());
    }
    return testing::Test::HasFailure() ? absl::InternalError("the child failed") : absl::OkStatus();
  }));
  return {std::move(child), std::move(ends.first)};
}

void ChildTest::Finish() { Must(child.Await(2 * kHangTimeout)); }

void RunInChild(absl::FunctionRef<void()> body) {
  ChildTest::Start([body](driver::BootstrapSocket&) { body(); }).Finish();
}

// NOLINTBEGIN(concurrency-mt-unsafe)
bool EnvEquals(const char* variable, std::string_view value) {
  const char* found = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): no thread sets any
  return found != nullptr && found == value;
}

ScopedEnv::ScopedEnv(const char* name, const char* value) : name_(name) {
  if (const char* previous = std::getenv(name)) previous_ = previous;
  setenv(name, value, 1);
}

ScopedEnv::~ScopedEnv() {
  if (previous_) {
    setenv(name_, previous_->c_str(), 1);
  } else {
    unsetenv(name_);
  }
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace weft::test
