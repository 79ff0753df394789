#include "core/lock.h"

#include <chrono>
#include <thread>

namespace weft {
namespace {

void RelaxCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void PollingLock::LockSlowly() noexcept {
  for (Backoff turn; awaited() && !turn.sleeping();) {
    turn.Wait();
  }
  waiters_.fetch_add(1, std::memory_order_relaxed);
  for (Backoff backoff; held_.load(std::memory_order_relaxed) || !Take();) backoff.Wait();
  waiters_.fetch_sub(1, std::memory_order_relaxed);
}

bool PollingLock::TryLockFor(Duration time) {
  const Instant deadline = Clock::now() + time;
  waiters_.fetch_add(1, std::memory_order_relaxed);
  bool taken = Take();
  for (Backoff backoff; !taken && Clock::now() < deadline; taken = Take()) backoff.Wait();
  waiters_.fetch_sub(1, std::memory_order_relaxed);
  return taken;
}

void Backoff::Wait() {
  if (sleeping()) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  } else if (rounds_++ < kSpins) {
    RelaxCpu();
  } else {
    std::this_thread::yield();
  }
}

}  // namespace weft
