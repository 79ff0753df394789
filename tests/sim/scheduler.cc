#include "tests/sim/scheduler.h"

#include <algorithm>

#include "core/check.h"

namespace weft::sim {
namespace {

// The same in every run, and far from zero, which code may take for "never".
constexpr Scheduler::Time kStart = std::chrono::hours(1000);

Scheduler::Thread*& ThisThread() {
  static constinit thread_local Scheduler::Thread* thread = nullptr;
  return thread;
}

void AwaitTurn(Scheduler::Thread& thread) {
  while (sem_wait(&thread.turn) != 0) {
  }
}

}  // namespace

// The two random streams differ from each other, and from the provider's for the same seed.
Scheduler::Scheduler(uint64_t seed, Time step, Time limit)
    : step_(step),
      now_(kStart),
      end_(kStart + limit),
      jitter_rng_(~seed),
      entropy_rng_(Mix64(~seed)) {
  Check(ThisThread() == nullptr, "virtual time is not switched on twice");
  ThisThread() = &threads_.emplace_back(*this);
  ThisThread()->handle = pthread_self();
  // Pins to one CPU, since switching to a thread on another CPU is slow. New threads inherit this.
  sched_getaffinity(0, sizeof(saved_affinity_), &saved_affinity_);
  cpu_set_t here{};
  CPU_SET(static_cast<size_t>(sched_getcpu()), &here);
  sched_setaffinity(0, sizeof(here), &here);
}

Scheduler::~Scheduler() {
  const auto detached = [this] { return std::ranges::find(threads_, true, &Thread::detached); };
  while (detached() != threads_.end()) pthread_join(detached()->handle, nullptr);
  Check(threads_.size() == 1, "every thread started in virtual time is joined before that ends");
  sched_setaffinity(0, sizeof(saved_affinity_), &saved_affinity_);
  ThisThread() = nullptr;
}

Scheduler* Scheduler::Current() {
  return ThisThread() != nullptr ? &ThisThread()->scheduler : nullptr;
}

Scheduler::Time Scheduler::Jitter() {
  return Time(1 + jitter_rng_.UpTo(2 * static_cast<uint64_t>(step_.count())));
}

void Scheduler::Tick() { Sleep(Time(0)); }

void Scheduler::Sleep(Time duration) { SleepUntil(now_ + duration + Jitter()); }

void Scheduler::AwaitEvent(Time deadline) {
  ThisThread()->awaits_event = true;
  SleepUntil(deadline == kNever ? kNever : deadline + Jitter());
  ThisThread()->awaits_event = false;
}

void Scheduler::NotifyAll() {
  for (Thread& thread : threads_) {
    if (thread.awaits_event) thread.wakes_at = std::min(thread.wakes_at, now_ + Jitter());
  }
}

void Scheduler::SleepUntil(Time time) {
  Thread& self = *ThisThread();
  self.wakes_at = time;
  Thread& next = ChooseNext();
  if (&next == &self) return;
  sem_post(&next.turn);
  AwaitTurn(self);
}

Scheduler::Thread& Scheduler::ChooseNext() {
  Thread& next = *std::ranges::min_element(threads_, {}, &Thread::wakes_at);
  now_ = std::max(now_, next.wakes_at);
  Check(now_ <= end_, "the run ends within its limit of virtual time; is it a deadlock?");
  return next;
}

int Scheduler::Spawn(CreateThread* create, pthread_t* handle, const pthread_attr_t* attributes,
                     void* (*routine)(void*), void* argument) {
  Thread& thread = threads_.emplace_back(*this);
  thread.routine = routine;
  thread.argument = argument;
  // Not runnable until the real thread exists.
  thread.wakes_at = kNever;
  if (const int error = create(handle, attributes, &Run, &thread)) {
    threads_.remove_if([&thread](const Thread& other) { return &other == &thread; });
    return error;
  }
  thread.handle = *handle;
  thread.wakes_at = now_ + Jitter();
  return 0;
}

void* Scheduler::Run(void* thread) {
  Thread& self = *static_cast<Thread*>(thread);
  AwaitTurn(self);
  ThisThread() = &self;
  void* result = self.routine(self.argument);
  ThisThread() = nullptr;
  self.finished = true;
  self.wakes_at = kNever;
  self.scheduler.NotifyAll();
  sem_post(&self.scheduler.ChooseNext().turn);
  return result;
}

void Scheduler::AwaitExit(pthread_t handle) {
  const auto thread = std::ranges::find(threads_, handle, &Thread::handle);
  if (thread == threads_.end()) return;
  while (!thread->finished) AwaitEvent(kNever);
  threads_.erase(thread);
}

bool Scheduler::Detach(pthread_t handle) {
  const auto thread = std::ranges::find(threads_, handle, &Thread::handle);
  if (thread == threads_.end()) return false;
  thread->detached = true;
  return true;
}

}  // namespace weft::sim
