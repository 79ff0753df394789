#include <thread>

#include "tests/mpi_api/window.h"

namespace weft::test {
namespace {

constexpr size_t kThreads = 3;
constexpr size_t kRounds = 30;
constexpr size_t kSlot = 80000;

// Each thread has its own tag and window slot, and all threads increment one counter.
void Work(Job& job, const Window& window, size_t thread) {
  constexpr std::array<size_t, 3> kSizes = {8, 3000, kSlot};
  const int next = job.Next();
  const MPI_Aint slot = window.At(next, 8 + thread * kSlot);
  for (size_t round = 0; round < kRounds; ++round) {
    const size_t size = kSizes[(round + thread) % kSizes.size()];
    const auto from = [&](int rank) {
      return Pattern(size, (round * kThreads + thread) * 100 + static_cast<size_t>(rank));
    };
    const Bytes out = from(job.rank);
    const int count = CountOf(out);
    Bytes in(size);
    MPI_Sendrecv(out.data(), count, MPI_BYTE, next, static_cast<int>(thread), in.data(), count,
                 MPI_BYTE, job.Previous(), static_cast<int>(thread), MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    Expect(in == from(job.Previous()), "a thread's message");

    const int64_t one = 1;
    MPI_Put(out.data(), count, MPI_BYTE, next, slot, count, MPI_BYTE, window.handle());
    MPI_Accumulate(&one, 1, MPI_INT64_T, next, window.At(next, 0), 1, MPI_INT64_T, MPI_SUM,
                   window.handle());
    MPI_Win_flush(next, window.handle());
    MPI_Get(in.data(), count, MPI_BYTE, next, slot, count, MPI_BYTE, window.handle());
    MPI_Win_flush(next, window.handle());
    Expect(in == out, "a thread's put and get");
    job.bytes += 3 * size;
    ++job.atomics;
  }
}

}  // namespace

void RunThreads(Job& job) {
  const Window window(job, Window::Flavor::kCreated, 8 + kThreads * kSlot);
  MPI_Win_lock_all(0, window.handle());
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (size_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] { Work(job, window, thread); });
  }
  threads.clear();
  MPI_Win_unlock_all(window.handle());
  MPI_Barrier(MPI_COMM_WORLD);
  Expect(window.Read<uint64_t>(0) == kThreads * kRounds, "the threads' counter");
}

}  // namespace weft::test
