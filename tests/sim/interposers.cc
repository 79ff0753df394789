// These functions interpose glibc's for every library in the process. On a thread outside virtual
// time, each forwards to the real function.

#include <dlfcn.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <span>

#include "tests/sim/freeze.h"
#include "tests/sim/scheduler.h"

// The definition that this file hides: glibc's, or a sanitizer's wrapper around that.
#define WEFT_NEXT(name)                                                                     \
  [] {                                                                                      \
    static const auto kNext = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
    return kNext;                                                                           \
  }()

namespace {

using weft::sim::Scheduler;
using Time = Scheduler::Time;

Time TimeOf(const timespec& time) { return std::chrono::seconds(time.tv_sec) + Time(time.tv_nsec); }

void FillRandom(Scheduler& scheduler, void* bytes, size_t size) {
  for (std::byte& byte : std::span(static_cast<std::byte*>(bytes), size)) {
    byte = static_cast<std::byte>(scheduler.RandomU64());
  }
}

// Never blocks: the holder may be descheduled, so blocking would deadlock. A free lock costs no
// virtual time, or locks that a process takes only once would make its first run differ.
template <typename Lock>
int Acquire(Scheduler& scheduler, int (*try_lock)(Lock*), Lock* lock) {
  constexpr Time kMaxBackoff = std::chrono::milliseconds(1);
  for (Time pause(100);; pause = std::min(2 * pause, kMaxBackoff)) {
    if (const int result = try_lock(lock); result != EBUSY) return result;
    scheduler.Sleep(pause);
  }
}

// Only eventfd_write ends the wait early. Other causes of readiness are seen at the next wakeup.
int Poll(Scheduler& scheduler, pollfd* descriptors, nfds_t count, Time deadline) {
  constexpr timespec kNoWait{};
  for (scheduler.Tick();; scheduler.AwaitEvent(deadline)) {
    const int ready = WEFT_NEXT(ppoll)(descriptors, count, &kNoWait, nullptr);
    if (ready != 0 || scheduler.now() >= deadline) return ready;
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

void weft_sim_before_poll() {
  weft::sim::Freeze::BlockIfRequested();
  if (Scheduler* scheduler = Scheduler::Current()) scheduler->Tick();
}

int clock_gettime(clockid_t clock, timespec* time) noexcept {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr || (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)) {
    return WEFT_NEXT(clock_gettime)(clock, time);
  }
  scheduler->Tick();
  constexpr int64_t kPerSecond = 1'000'000'000;
  *time = {scheduler->now().count() / kPerSecond, scheduler->now().count() % kPerSecond};
  return 0;
}

int nanosleep(const timespec* duration, timespec* left) {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr) return WEFT_NEXT(nanosleep)(duration, left);
  scheduler->Sleep(TimeOf(*duration));
  return 0;
}

int sched_yield() noexcept {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr) return WEFT_NEXT(sched_yield)();
  scheduler->Tick();
  return 0;
}

int ppoll(pollfd* descriptors, nfds_t count, const timespec* timeout, const sigset_t* signals) {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr) return WEFT_NEXT(ppoll)(descriptors, count, timeout, signals);
  return Poll(*scheduler, descriptors, count,
              timeout != nullptr ? scheduler->now() + TimeOf(*timeout) : Scheduler::kNever);
}

int eventfd_write(int descriptor, eventfd_t value) {
  if (Scheduler* scheduler = Scheduler::Current()) scheduler->NotifyAll();
  return WEFT_NEXT(eventfd_write)(descriptor, value);
}

int pthread_create(pthread_t* handle, const pthread_attr_t* attributes, void* (*routine)(void*),
                   void* argument) noexcept {
  Scheduler::CreateThread* create = WEFT_NEXT(pthread_create);
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr) return create(handle, attributes, routine, argument);
  return scheduler->Spawn(create, handle, attributes, routine, argument);
}

int pthread_join(pthread_t handle, void** result) {
  if (Scheduler* scheduler = Scheduler::Current()) scheduler->AwaitExit(handle);
  return WEFT_NEXT(pthread_join)(handle, result);
}

int pthread_detach(pthread_t handle) noexcept {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler != nullptr && scheduler->Detach(handle)) return 0;
  return WEFT_NEXT(pthread_detach)(handle);
}

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr) return WEFT_NEXT(pthread_mutex_lock)(mutex);
  return Acquire(*scheduler, pthread_mutex_trylock, mutex);
}

int pthread_rwlock_rdlock(pthread_rwlock_t* lock) noexcept {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr) return WEFT_NEXT(pthread_rwlock_rdlock)(lock);
  return Acquire(*scheduler, pthread_rwlock_tryrdlock, lock);
}

int pthread_rwlock_wrlock(pthread_rwlock_t* lock) noexcept {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr) return WEFT_NEXT(pthread_rwlock_wrlock)(lock);
  return Acquire(*scheduler, pthread_rwlock_trywrlock, lock);
}

int getentropy(void* bytes, size_t size) {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr) return WEFT_NEXT(getentropy)(bytes, size);
  FillRandom(*scheduler, bytes, size);
  return 0;
}

ssize_t getrandom(void* bytes, size_t size, unsigned flags) {
  Scheduler* scheduler = Scheduler::Current();
  if (scheduler == nullptr) return WEFT_NEXT(getrandom)(bytes, size, flags);
  FillRandom(*scheduler, bytes, size);
  return static_cast<ssize_t>(size);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
