#pragma once

#include <sys/types.h>

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/clock.h"

namespace weft::driver {

// A forked process. When this object is destroyed or the parent dies, the child gets SIGTERM, so
// that the shm provider removes its files. It is killed a second later.
class Child {
 public:
  // How long to let a failing child exit by itself. It prints its error only after its cleanup,
  // which can make its peers fail first.
  static constexpr Duration kTimeToExplain = std::chrono::seconds(3);

  // The child runs `body`, prints any error on stderr, and exits with 0 or 1.
  static absl::StatusOr<Child> Fork(absl::FunctionRef<absl::Status()> body);

  Child(Child&& other) noexcept : process_(std::exchange(other.process_, 0)) {}
  Child& operator=(Child&&) = delete;
  ~Child();

  pid_t process() const { return process_; }

  // Waits for the child to exit. Fails on timeout, or if the child failed.
  absl::Status Await(Duration limit);

 private:
  explicit Child(pid_t process) : process_(process) {}

  // 0 once the child has been reaped.
  pid_t process_;
};

}  // namespace weft::driver
