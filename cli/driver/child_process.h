#pragma once

#include <sys/types.h>

#include <chrono>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/clock.h"

namespace weft::driver {

// Owns a forked process. The destructor sends SIGTERM, so that the shm provider removes its files,
// and kills the child a second later. Not thread-safe.
class ChildProcess {
 public:
  enum class State { kRunning, kStopped, kExited };
  // What happens to the child if its parent dies. kTerminate acts like the destructor.
  enum class IfOrphaned { kTerminate, kKill, kKeepRunning };

  struct ExitStatus {
    bool ok() const { return code == 0; }

    // The signal that ended the child, or 0.
    int signal = 0;
    // Negative if a signal ended the child, or if other code has reaped it.
    int code = -1;
  };

  // How long to let a failing child exit by itself. It prints its error only after its cleanup,
  // which can make its peers fail first.
  static constexpr Duration kExitGracePeriod = std::chrono::seconds(3);

  // The child runs `body`, prints any error on stderr, and exits with 0 or 1.
  static absl::StatusOr<ChildProcess> Fork(absl::FunctionRef<absl::Status()> body,
                                           IfOrphaned if_orphaned = IfOrphaned::kTerminate);
  // For a subreaper whose own children have all exited. Reaps the processes that it has adopted,
  // and sends SIGKILL to those that still run. Returns whether there were any of the latter.
  static bool KillOrphans();

  ChildProcess(ChildProcess&& other) noexcept
      : pid_(std::exchange(other.pid_, 0)),
        state_(std::exchange(other.state_, State::kExited)),
        exit_status_(other.exit_status_) {}
  ChildProcess& operator=(ChildProcess&&) = delete;
  ~ChildProcess();

  // 0 once the child is known to have exited.
  pid_t pid() const { return pid_; }
  // Valid once the child is known to have exited.
  ExitStatus exit_status() const { return exit_status_; }

  // Returns the child's current state, without blocking.
  State Poll();
  // Waits for the child to exit. Fails on timeout, or if the child failed.
  absl::Status Await(Duration timeout);

  // Does nothing if the child has exited, since its pid may have been reused.
  void Signal(int signal);
  // Sends SIGSTOP, and returns once every thread of the child has stopped.
  void Stop();
  // Sends SIGKILL and waits. A process that is stuck in a driver may never die, so after `timeout`
  // the child counts as exited.
  void Kill(Duration timeout);

 private:
  explicit ChildProcess(pid_t pid) : pid_(pid) {}

  // Calls waitpid once, and records any change of state.
  void Wait(int options);
  void MarkExited(ExitStatus status);

  pid_t pid_;
  State state_ = State::kRunning;
  ExitStatus exit_status_;
};

}  // namespace weft::driver
