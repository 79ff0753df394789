#include "fabric/closing_thread.h"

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
constexpr absl::Duration kSpinning = absl::Milliseconds(500);

bool IsSpinning(pthread_t thread) {
  clockid_t clock{};
  timespec used{};
  return pthread_getcpuclockid(thread, &clock) == 0 && clock_gettime(clock, &used) == 0 &&
         absl::DurationFromTimespec(used) > kSpinning;
}

sigset_t StopSignal() {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, SIGRTMAX);
  return only;
}

// Parks `thread` forever in a signal handler. The provider's busy loop has no other exit, and holds
// only its own domain's locks.
void Stop(pthread_t thread) {
  static constinit std::atomic<bool> stopped = false;
  struct sigaction stop{};
  struct sigaction before{};
  stop.sa_handler = [](int) {
    for (stopped = true;;) pause();
  };
  sigaction(SIGRTMAX, &stop, &before);
  if (pthread_kill(thread, SIGRTMAX) == 0) {
    while (!stopped.exchange(false)) sched_yield();
  }
  sigaction(SIGRTMAX, &before, nullptr);
}

// Tracks this process's running closing threads. libfabric closes its devices at exit, so each
// thread must have finished or been parked by then.
class Running : Pinned {
 public:
  // Never destroyed. A forked child has none of its parent's threads, so it gets a new registry.
  static Running& Get() {
    static constinit std::atomic<Running*> current = nullptr;
    Running* running = current.load();
    while (running == nullptr || running->process_ != getpid()) {
      auto fresh = std::make_unique<Running>(running);
      if (current.compare_exchange_strong(running, fresh.get())) running = fresh.release();
    }
    return *running;
  }
  explicit Running(const Running* parents) : parents_(parents) {}

  absl::Status Start(std::function<void()> close, std::thread& thread) {
    // Held until the thread is in `threads_`, so that it cannot try to remove itself earlier.
    Guard guard(mutex_);
    auto body = [this, run = std::move(close)] {
      const sigset_t stop = StopSignal();
      pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
      run();
      Guard unlisting(mutex_);
      std::erase(threads_, pthread_self());
    };
    WEFT_RETURN_IF_ERROR(StartThread("weft-closer", std::move(body), thread));
    threads_.push_back(thread.native_handle());
    // An exit handler that runs after ours may close more endpoints; ours is then registered again.
    if (!std::exchange(handles_exit_, true)) std::atexit([] { Get().EndAll(); });
    return absl::OkStatus();
  }

 private:
  void EndAll() {
    for (Backoff backoff;; backoff.Wait()) {
      Guard guard(mutex_);
      const auto spinning = std::ranges::find_if(threads_, IsSpinning);
      if (spinning != threads_.end()) {
        Stop(*spinning);
        threads_.erase(spinning);
      }
      handles_exit_ = !threads_.empty();
      if (threads_.empty()) return;
    }
  }

  const pid_t process_ = getpid();
  // Keeps the parent process's registry reachable for leak checkers.
  [[maybe_unused]] const Running* const parents_;
  Mutex mutex_;
  std::vector<pthread_t> threads_ ABSL_GUARDED_BY(mutex_);
  bool handles_exit_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

ClosingThread::ClosingThread(std::shared_ptr<void> objects) {
  // The lambda gets copied, so it holds the objects indirectly and running it releases them.
  const auto close = [slot = std::make_shared<std::shared_ptr<void>>(std::move(objects)),
                      done = done_] {
    slot->reset();
    *done = true;
  };
  if (!Running::Get().Start(close, thread_).ok()) close();
}

ClosingThread::~ClosingThread() {
  if (thread_.joinable()) done() ? thread_.join() : thread_.detach();
}

}  // namespace weft::fabric
