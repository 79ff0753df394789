#include "fabric/ofi/closing_thread.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "core/lock.h"
#include "core/status.h"
#include "core/thread.h"

namespace weft::fabric {
namespace {

// A close uses this much CPU time only if it is busy-waiting for the NIC.
constexpr absl::Duration kSpinningCpuTime = absl::Milliseconds(500);

bool IsSpinning(pthread_t thread) {
  clockid_t clock{};
  timespec used{};
  return pthread_getcpuclockid(thread, &clock) == 0 && clock_gettime(clock, &used) == 0 &&
         absl::DurationFromTimespec(used) > kSpinningCpuTime;
}

sigset_t ParkSignalSet() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGRTMAX);
  return signals;
}

// Parks `thread` forever in a signal handler. The provider's busy loop has no other exit, and holds
// only its own domain's locks.
void ParkThread(pthread_t thread) {
  static constinit std::atomic<bool> parked = false;
  struct sigaction park{};
  struct sigaction old_action{};
  park.sa_handler = [](int) {
    for (parked = true;;) pause();
  };
  sigaction(SIGRTMAX, &park, &old_action);
  if (pthread_kill(thread, SIGRTMAX) == 0) {
    while (!parked.exchange(false)) sched_yield();
  }
  sigaction(SIGRTMAX, &old_action, nullptr);
}

// Tracks this process's running closing threads. libfabric closes its devices at exit, so each
// thread must have finished or been parked by then.
class ClosingThreadRegistry : NonMovable {
 public:
  // Never destroyed. A forked child has none of its parent's threads, so it gets a new registry.
  static ClosingThreadRegistry& Get() {
    static constinit std::atomic<ClosingThreadRegistry*> current = nullptr;
    ClosingThreadRegistry* registry = current.load();
    while (registry == nullptr || registry->pid_ != getpid()) {
      auto fresh = std::make_unique<ClosingThreadRegistry>(registry);
      if (current.compare_exchange_strong(registry, fresh.get())) registry = fresh.release();
    }
    return *registry;
  }
  explicit ClosingThreadRegistry(const ClosingThreadRegistry* parent_registry)
      : parent_registry_(parent_registry) {}

  absl::Status Start(std::function<void()> close, std::thread& thread) {
    // Held until the thread is in `threads_`, so that it cannot try to remove itself earlier.
    LockGuard guard(mutex_);
    auto body = [this, run = std::move(close)] {
      const sigset_t park = ParkSignalSet();
      pthread_sigmask(SIG_UNBLOCK, &park, nullptr);
      run();
      LockGuard remove_guard(mutex_);
      std::erase(threads_, pthread_self());
    };
    WEFT_RETURN_IF_ERROR(StartThread("weft-closer", std::move(body), thread));
    threads_.push_back(thread.native_handle());
    // An exit handler that runs after ours may close more endpoints; ours is then registered again.
    if (!std::exchange(atexit_registered_, true)) std::atexit([] { Get().WaitOrParkAll(); });
    return absl::OkStatus();
  }

 private:
  void WaitOrParkAll() {
    for (Backoff backoff;; backoff.Wait()) {
      LockGuard guard(mutex_);
      const auto spinning = std::ranges::find_if(threads_, IsSpinning);
      if (spinning != threads_.end()) {
        ParkThread(*spinning);
        threads_.erase(spinning);
      }
      atexit_registered_ = !threads_.empty();
      if (threads_.empty()) return;
    }
  }

  const pid_t pid_ = getpid();
  // Keeps the parent process's registry reachable for leak checkers.
  [[maybe_unused]] const ClosingThreadRegistry* const parent_registry_;
  Mutex mutex_;
  std::vector<pthread_t> threads_ ABSL_GUARDED_BY(mutex_);
  bool atexit_registered_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

ClosingThread::ClosingThread(std::shared_ptr<void> objects) {
  // The lambda gets copied, so it holds the objects indirectly and running it releases them.
  const auto close = [slot = std::make_shared<std::shared_ptr<void>>(std::move(objects)),
                      done = done_] {
    slot->reset();
    *done = true;
  };
  if (!ClosingThreadRegistry::Get().Start(close, thread_).ok()) close();
}

ClosingThread::~ClosingThread() {
  if (thread_.joinable()) done() ? thread_.join() : thread_.detach();
}

}  // namespace weft::fabric
