#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "absl/base/thread_annotations.h"
#include "core/clock.h"
#include "core/non_movable.h"

namespace weft {

// std::mutex with annotations. absl::Mutex is prebuilt, so ThreadSanitizer cannot see through it.
class ABSL_LOCKABLE Mutex : NonMovable {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

// A lock for state that one thread polls continuously and others need occasionally. Uncontended, it
// costs one atomic exchange. The polling thread would reacquire a plain lock before a waiter woke,
// so Lock yields to threads that are already waiting; TryLock does not.
class ABSL_LOCKABLE SpinLock : NonMovable {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    if (has_waiters() || !TryAcquire()) [[unlikely]] {
      LockSlow();
    }
  }
  [[nodiscard]] bool TryLock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) { return TryAcquire(); }
  // For callers that must not hang if the lock holder is stuck.
  [[nodiscard]] bool TryLockFor(Duration timeout) ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true);
  bool has_waiters() const { return waiters_.load(std::memory_order_relaxed) != 0; }
  // Pairs with the acquire in TryAcquire.
  void Unlock() ABSL_UNLOCK_FUNCTION() { held_.store(false, std::memory_order_release); }

 private:
  bool TryAcquire() { return !held_.exchange(true, std::memory_order_acquire); }
  [[gnu::cold]] void LockSlow() noexcept;

  std::atomic<bool> held_ = false;
  // Only a fairness hint, so accesses are relaxed.
  std::atomic<uint32_t> waiters_ = 0;
};

template <typename Lockable>
class ABSL_SCOPED_LOCKABLE LockGuard : NonMovable {
 public:
  explicit LockGuard(Lockable& lock) ABSL_EXCLUSIVE_LOCK_FUNCTION(lock) : lock_(lock) {
    lock.Lock();
  }
  LockGuard(Lockable& lock, std::adopt_lock_t) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock) : lock_(lock) {}
  ~LockGuard() ABSL_UNLOCK_FUNCTION() { lock_.Unlock(); }

 private:
  Lockable& lock_;
};

// Paces a loop that waits for another thread or process: spins, then yields, then sleeps.
class Backoff {
 public:
  void Wait();
  bool sleeping() const { return rounds_ >= kSpins + kYields; }

 private:
  // Spins for about as long as one system call of the other thread takes.
  static constexpr uint32_t kSpins = 64;
  static constexpr uint32_t kYields = 64;

  uint32_t rounds_ = 0;
};

}  // namespace weft
