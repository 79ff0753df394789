#pragma once

#include <sys/types.h>

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/clock.h"

namespace weft::driver {

// A forked process. When this object is destroyed or the parent dies, the child gets SIGTERM, so
// that the shm provider removes its files. It is killed a second later.
class ChildProcess {
 public:
  // How long to let a failing child exit by itself. It prints its error only after its cleanup,
  // which can make its peers fail first.
  static constexpr Duration kExitGracePeriod = std::chrono::seconds(3);

  // The child runs `body`, prints any error on stderr, and exits with 0 or 1.
  static absl::StatusOr<ChildProcess> Fork(absl::FunctionRef<absl::Status()> body);

  ChildProcess(ChildProcess&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
  ChildProcess& operator=(ChildProcess&&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }

  // Waits for the child to exit. Fails on timeout, or if the child failed.
  absl::Status Await(Duration timeout);

 private:
  explicit ChildProcess(pid_t pid) : pid_(pid) {}

  // 0 once the child has been reaped.
  pid_t pid_;
};

}  // namespace weft::driver
