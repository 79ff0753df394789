// Times allocate and release for several pool designs. With two threads, both share one pool.

#include <benchmark/benchmark.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "core/freelist.h"

namespace weft {
namespace {

struct Entry {
  Entry* next;
  std::array<std::byte, 120> payload;
};

constexpr size_t kEntries = 1024;

// Each variant has a Pool shared by all threads, and a User per thread.

struct Mutexed {
  class Pool {
   public:
    Pool() {
      for (Entry& entry : entries_) Release(&entry);
    }
    Entry* Allocate() {
      const std::lock_guard guard(mutex_);
      return std::exchange(top_, top_->next);
    }
    void Release(Entry* entry) {
      const std::lock_guard guard(mutex_);
      entry->next = std::exchange(top_, entry);
    }

   private:
    std::mutex mutex_;
    Entry* top_ = nullptr;
    std::array<Entry, kEntries> entries_{};
  };
  struct User {
    Entry* Allocate() { return pool.Allocate(); }
    void Release(Entry* entry) { pool.Release(entry); }
    Pool& pool;
  };
};

struct SharedStack {
  struct Pool {
    Freelist<Entry> list = *Freelist<Entry>::Create({.initial = kEntries});
  };
  struct User {
    Freelist<Entry>::Handle Allocate() { return pool.list.Allocate(); }
    static void Release(Freelist<Entry>::Handle handle) { handle = {}; }
    Pool& pool;
  };
};

// The data path's design: a private cache per owner, over a shared stack for remote returns.
struct OwnerWithRemoteReturn {
  using Pool = SharedStack::Pool;
  struct User : Freelist<Entry>::Cache {
    explicit User(Pool& pool) : Cache(pool.list) {}
    void Release(Freelist<Entry>::Handle handle) { ReleaseOwn(std::move(handle)); }
  };
};

struct Malloc {
  struct Pool {};
  struct User {
    static std::unique_ptr<Entry> Allocate() { return std::make_unique_for_overwrite<Entry>(); }
    static void Release(std::unique_ptr<Entry> entry) { entry.reset(); }
    Pool& pool;
  };
};

template <typename Variant>
void AllocateAndRelease(benchmark::State& state) {
  static typename Variant::Pool pool;
  typename Variant::User user{pool};
  // As on the data path, the list lives in memory and not in registers.
  benchmark::DoNotOptimize(&user);
  for ([[maybe_unused]] auto iteration : state) {
    auto entry = user.Allocate();
    benchmark::DoNotOptimize(&*entry);
    user.Release(std::move(entry));
    benchmark::ClobberMemory();
  }
}

// One thread allocates and the other releases: the worst case for a private cache, as every entry
// is returned remotely. Entries are handed over in batches, so that the handoff costs little.
template <typename Variant>
void ReleaseOnAnotherThread(benchmark::State& state) {
  static typename Variant::Pool pool;
  typename Variant::User user{pool};
  constexpr size_t kBatch = 64;
  struct alignas(64) Handoff {
    std::atomic<bool> full;
    std::array<decltype(user.Allocate()), kBatch> entries;
  };
  static std::array<Handoff, 4> handoffs;
  const bool allocating = state.thread_index() == 0;
  for (size_t turn = 0; state.KeepRunningBatch(kBatch); ++turn) {
    Handoff& handoff = handoffs[turn % handoffs.size()];
    for (Backoff backoff; handoff.full.load(std::memory_order_acquire) == allocating;)
      backoff.Wait();
    for (auto& entry : handoff.entries) {
      if (allocating) {
        entry = user.Allocate();
      } else {
        // Bypasses the private cache, which is useless to a thread that never allocates.
        std::conditional_t<std::is_same_v<Variant, OwnerWithRemoteReturn>, SharedStack::User,
                           typename Variant::User>{pool}
            .Release(std::move(entry));
      }
    }
    handoff.full.store(allocating, std::memory_order_release);
  }
}

BENCHMARK(AllocateAndRelease<Mutexed>)->ThreadRange(1, 2)->UseRealTime();
BENCHMARK(AllocateAndRelease<SharedStack>)->ThreadRange(1, 2)->UseRealTime();
BENCHMARK(AllocateAndRelease<OwnerWithRemoteReturn>)->ThreadRange(1, 2)->UseRealTime();
BENCHMARK(AllocateAndRelease<Malloc>)->ThreadRange(1, 2)->UseRealTime();

BENCHMARK(ReleaseOnAnotherThread<Mutexed>)->Threads(2)->UseRealTime();
BENCHMARK(ReleaseOnAnotherThread<OwnerWithRemoteReturn>)->Threads(2)->UseRealTime();
BENCHMARK(ReleaseOnAnotherThread<Malloc>)->Threads(2)->UseRealTime();

}  // namespace
}  // namespace weft
