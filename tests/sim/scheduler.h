#pragma once

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include <chrono>
#include <list>

#include "core/non_movable.h"
#include "tests/sim/rng.h"

namespace weft::sim {

// A cooperative scheduler that runs one thread at a time, on a virtual clock. Only the running
// thread may call it, so it needs no lock: each thread switch orders all memory accesses.
class Scheduler : NonMovable {
 public:
  using Time = std::chrono::nanoseconds;
  static constexpr Time kNever = Time::max();

  struct Thread : NonMovable {
    explicit Thread(Scheduler& owner) : scheduler(owner) { sem_init(&turn, 0, 0); }
    ~Thread() { sem_destroy(&turn); }

    Scheduler& scheduler;
    sem_t turn{};
    pthread_t handle{};
    void* (*routine)(void*) = nullptr;
    void* argument = nullptr;
    Time wakes_at{};
    bool awaits_event = false;
    bool finished = false;
    bool detached = false;
  };

  // The calling thread becomes the first scheduled thread.
  Scheduler(uint64_t seed, Time step, Time limit);
  ~Scheduler();

  // Returns null on a thread that no scheduler runs.
  static Scheduler* Current();

  Time now() const { return now_; }
  uint64_t RandomU64() { return entropy_rng_.Next(); }

  // Advances the clock by about one step, and runs any thread whose sleep has ended.
  void Tick();
  void Sleep(Time duration);
  // Returns at the deadline or after the next NotifyAll, whichever is first.
  void AwaitEvent(Time deadline);
  void NotifyAll();

  using CreateThread = int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
  int Spawn(CreateThread* create, pthread_t* handle, const pthread_attr_t* attributes,
            void* (*routine)(void*), void* argument);
  // Waits for the thread to finish, so that a real join cannot block on a descheduled thread.
  void AwaitExit(pthread_t handle);
  // The destructor then joins the thread. Returns false if this scheduler does not run it.
  bool Detach(pthread_t handle);

 private:
  static void* Run(void* thread);
  Time Jitter();
  void SleepUntil(Time time);
  // Returns the thread that wakes first, and advances the clock to its wakeup time.
  Thread& ChooseNext();

  const Time step_;
  Time now_;
  const Time end_;
  Rng jitter_rng_;
  Rng entropy_rng_;
  std::list<Thread> threads_;
  cpu_set_t saved_affinity_{};
};

}  // namespace weft::sim
