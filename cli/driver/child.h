#pragma once

#include <sys/types.h>

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/clock.h"

namespace weft::driver {

// A forked process. If it is dropped, or its parent dies, it gets SIGTERM, on which the shm
// provider removes its files. A second later it is killed.
class Child {
 public:
  // A child says why it has failed only after its clean-up, which can make its peers fail first.
  // So it gets this long to end by itself.
  static constexpr Duration kTimeToExplain = std::chrono::seconds(3);

  // The child prints a failure of `body` on stderr, and exits with 0 or 1.
  static absl::StatusOr<Child> Fork(absl::FunctionRef<absl::Status()> body);

  Child(Child&& other) noexcept : process_(std::exchange(other.process_, 0)) {}
  Child& operator=(Child&&) = delete;
  ~Child();

  pid_t process() const { return process_; }

  // Returns when it has ended, or at the time limit.
  absl::Status Await(Duration limit);

 private:
  explicit Child(pid_t process) : process_(process) {}

  // 0 once it has ended.
  pid_t process_;
};

}  // namespace weft::driver
