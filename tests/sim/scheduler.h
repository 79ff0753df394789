#pragma once

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include <chrono>
#include <list>

#include "core/pinned.h"
#include "tests/sim/dice.h"

namespace weft::sim {

// Lets one of its threads run at a time, by a clock of its own. Only the thread whose turn it is
// may call it, so it needs no lock: handing the turn over orders everything.
class Scheduler : Pinned {
 public:
  using Time = std::chrono::nanoseconds;
  static constexpr Time kNever = Time::max();

  struct Thread : Pinned {
    explicit Thread(Scheduler& its_scheduler) : scheduler(its_scheduler) { sem_init(&turn, 0, 0); }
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

  // The calling thread becomes its first.
  Scheduler(uint64_t seed, Time step, Time limit);
  ~Scheduler();

  // Null on a thread that no scheduler runs.
  static Scheduler* OfThisThread();

  Time now() const { return now_; }
  uint64_t RandomWord() { return entropy_.Word(); }

  // Lets about a step pass, and with it any thread whose sleep has ended.
  void Tick();
  void Sleep(Time duration);
  // Returns at the deadline or after the next Announce, whichever is first.
  void AwaitEvent(Time deadline);
  void Announce();

  using CreateThread = int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
  int Spawn(CreateThread* create, pthread_t* handle, const pthread_attr_t* attributes,
            void* (*routine)(void*), void* argument);
  // After it, a real join does not depend on any other thread's turn.
  void AwaitEnd(pthread_t handle);
  // The scheduler then joins it as it ends. False if the thread is none of its own.
  bool Detach(pthread_t handle);

 private:
  static void* Run(void* thread);
  Time Jitter();
  void SleepUntil(Time time);
  // Moves the clock to the earliest sleeper.
  Thread& ChooseNext();

  const Time step_;
  Time now_;
  const Time end_;
  Dice timing_;
  Dice entropy_;
  std::list<Thread> threads_;
  cpu_set_t usual_processors_{};
};

}  // namespace weft::sim
