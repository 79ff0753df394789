#include <unistd.h>

#include <array>
#include <string>

#include "tests/mpi_api/window.h"

namespace weft::test {
namespace {

using Flavor = Window::Flavor;

constexpr size_t kMaxAccessSize = 1 << 20;
constexpr int kUpdates = 20;

void PutAndGet(Job& job, Flavor flavor) {
  const Window window(job, flavor, kMaxAccessSize + 8);
  const int next = job.Next();
  MPI_Win_fence(0, window.handle());
  for (const size_t size : {1U, 8U, 300U, 8191U, 8192U, 8193U, 16384U, 16385U, 70000U, 1U << 20}) {
    const Bytes out = Pattern(size, size + static_cast<size_t>(job.rank));
    const int count = CountOf(out);
    MPI_Put(out.data(), count, MPI_BYTE, next, window.At(next, 3), count, MPI_BYTE,
            window.handle());
    MPI_Win_fence(0, window.handle());
    Expect(std::ranges::equal(window.bytes().subspan(3, size),
                              Pattern(size, size + static_cast<size_t>(job.Previous()))) &&
               window.bytes()[2] == 0 && window.bytes()[3 + size] == 0,
           "a put of " + std::to_string(size));
    Bytes back(size);
    MPI_Get(back.data(), count, MPI_BYTE, next, window.At(next, 3), count, MPI_BYTE,
            window.handle());
    MPI_Win_fence(0, window.handle());
    Expect(back == out, "a get of " + std::to_string(size));
    job.bytes += 2 * size;
  }
}

// Over tcp, a get takes another code path if it starts near a page boundary.
void GetAroundAPageEdge(Job& job, Flavor flavor) {
  constexpr size_t kPage = 4096;
  constexpr int kSize = 20000;
  const Window window(job, flavor, kSize + 3 * kPage);
  const size_t size = window.bytes().size();
  std::ranges::copy(Pattern(size, static_cast<size_t>(job.rank)), window.bytes().begin());
  uint64_t edge = 2 * kPage - reinterpret_cast<uintptr_t>(window.bytes().data()) % kPage;
  MPI_Sendrecv_replace(&edge, 1, MPI_UINT64_T, job.Previous(), 0, job.Next(), 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  const Bytes expected = Pattern(size, static_cast<size_t>(job.Next()));
  MPI_Win_lock(MPI_LOCK_SHARED, job.Next(), 0, window.handle());
  for (size_t first = edge - 17; first <= edge + 17; ++first) {
    Bytes back(kSize);
    MPI_Get(back.data(), kSize, MPI_BYTE, job.Next(), window.At(job.Next(), first), kSize, MPI_BYTE,
            window.handle());
    MPI_Win_flush(job.Next(), window.handle());
    Expect(std::ranges::equal(back, std::span(expected).subspan(first, kSize)), "a get at an edge");
    job.bytes += kSize;
  }
  MPI_Win_unlock(job.Next(), window.handle());
}

// Every other word, as many small accesses behind one request.
void Scatter(Job& job, Flavor flavor) {
  constexpr int kWords = 300;
  const Window window(job, flavor, size_t{kWords} * 16);
  const int next = job.Next();
  MPI_Datatype sparse = MPI_DATATYPE_NULL;
  MPI_Type_vector(kWords, 1, 2, MPI_UINT64_T, &sparse);
  MPI_Type_commit(&sparse);
  const Bytes out = Pattern(size_t{kWords} * 8, static_cast<size_t>(job.rank));
  Bytes back(out.size());
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window.handle());
  MPI_Put(out.data(), kWords, MPI_UINT64_T, next, window.At(next, 0), 1, sparse, window.handle());
  MPI_Win_flush(next, window.handle());
  MPI_Rget(back.data(), kWords, MPI_UINT64_T, next, window.At(next, 0), 1, sparse, window.handle(),
           &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  Expect(back == out, "a sparse get");
  MPI_Win_unlock(next, window.handle());
  MPI_Type_free(&sparse);
  MPI_Barrier(MPI_COMM_WORLD);
  const Bytes expected = Pattern(out.size(), static_cast<size_t>(job.Previous()));
  for (size_t i = 0; i < kWords; ++i) {
    Expect(std::memcmp(&window.bytes()[16 * i], &expected[8 * i], 8) == 0 &&
               window.Read<uint64_t>(16 * i + 8) == 0,
           "a sparse put");
  }
  job.bytes += 2 * out.size();
}

// All ranks update rank 0 concurrently. Only the two integer sums map to the component's atomics.
void Accumulate(Job& job, Flavor flavor) {
  constexpr size_t kMany = 3000;
  const Window window(job, flavor, 40 + kMany * sizeof(int32_t));
  const int64_t wide = int64_t{1} << 33;
  const int32_t minus_one = -1;
  const double half = 0.5;
  const std::vector<int32_t> ones(kMany, 1);
  const auto update = [&](const void* value, int count, MPI_Datatype type, size_t offset,
                          MPI_Op op) {
    MPI_Accumulate(value, count, type, 0, window.At(0, offset), count, type, op, window.handle());
    MPI_Win_flush(0, window.handle());
  };
  MPI_Win_lock_all(0, window.handle());
  for (int i = 0; i < kUpdates; ++i) {
    const int64_t own = i * job.size + job.rank;
    update(&wide, 1, MPI_INT64_T, 0, MPI_SUM);
    update(&minus_one, 1, MPI_INT32_T, 8, MPI_SUM);
    update(&own, 1, MPI_INT64_T, 16, MPI_MAX);
    update(&half, 1, MPI_DOUBLE, 24, MPI_SUM);
    update(ones.data(), kMany, MPI_INT32_T, 40, MPI_SUM);
  }
  MPI_Win_unlock_all(window.handle());
  MPI_Barrier(MPI_COMM_WORLD);
  if (job.rank != 0) {
    job.atomics += uint64_t{2} * kUpdates;
    job.bytes += kUpdates * kMany * sizeof(int32_t);
    return;
  }
  const int all = kUpdates * job.size;
  Expect(window.Read<int64_t>(0) == all * wide, "a sum of 64 bits");
  Expect(window.Read<int32_t>(8) == -all && window.Read<int32_t>(12) == 0, "a sum of 32 bits");
  Expect(window.Read<int64_t>(16) == all - 1, "a maximum");
  Expect(window.Read<double>(24) == all * half, "a sum of doubles");
  for (size_t i = 0; i < kMany; ++i) Expect(window.Read<int32_t>(40 + 4 * i) == all, "many sums");
}

// Fetch-add, swap and compare-and-swap on counters at rank 0 must each return every number once.
template <typename Word>
void DrawTickets(Job& job, Flavor flavor, MPI_Datatype type) {
  const Window window(job, flavor, 3 * sizeof(Word));
  const auto at = [&window](size_t index) { return window.At(0, index * sizeof(Word)); };
  std::array<std::vector<Word>, 3> drawn;
  MPI_Win_lock_all(0, window.handle());
  for (int i = 0; i < kUpdates; ++i) {
    const Word one = 1;
    const auto own = Word{i} * job.size + job.rank + 1;
    MPI_Fetch_and_op(&one, &drawn[0].emplace_back(), type, 0, at(0), MPI_SUM, window.handle());
    MPI_Fetch_and_op(&own, &drawn[1].emplace_back(), type, 0, at(1), MPI_REPLACE, window.handle());
    MPI_Win_flush(0, window.handle());
    for (Word guess = 0, found = 0;; guess = found) {
      const Word next = guess + 1;
      MPI_Compare_and_swap(&next, &guess, &found, type, 0, at(2), window.handle());
      MPI_Win_flush(0, window.handle());
      if (found != guess) continue;
      drawn[2].push_back(found);
      break;
    }
  }
  MPI_Win_unlock_all(window.handle());
  // Open MPI makes a narrow compare-and-swap out of a get and a put.
  if (job.rank != 0) job.atomics += (sizeof(Word) == 8 ? 3 : 2) * uint64_t{kUpdates};
  for (size_t method = 0; method < drawn.size(); ++method) {
    std::vector<Word> all(static_cast<size_t>(job.size) * kUpdates);
    MPI_Gather(drawn[method].data(), kUpdates, type, all.data(), kUpdates, type, 0, MPI_COMM_WORLD);
    if (job.rank != 0) continue;
    all.push_back(window.Read<Word>(method * sizeof(Word)));
    std::ranges::sort(all);
    for (size_t i = 0; i < all.size(); ++i)
      Expect(all[i] == static_cast<Word>(i), "tickets " + std::to_string(method));
  }
}

// A plain get and put are safe under the lock.
void CountUnderLock(Job& job, Flavor flavor) {
  const Window window(job, flavor, sizeof(int));
  for (int i = 0; i < kUpdates; ++i) {
    int count = 0;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.handle());
    MPI_Get(&count, 1, MPI_INT, 0, window.At(0, 0), 1, MPI_INT, window.handle());
    MPI_Win_flush(0, window.handle());
    ++count;
    MPI_Put(&count, 1, MPI_INT, 0, window.At(0, 0), 1, MPI_INT, window.handle());
    MPI_Win_unlock(0, window.handle());
  }
  MPI_Barrier(MPI_COMM_WORLD);
  Expect(job.rank != 0 || window.Read<int>(0) == kUpdates * job.size, "a count under a lock");
}

void RunWindowsOf(Job& job, Flavor flavor) {
  PutAndGet(job, flavor);
  GetAroundAPageEdge(job, flavor);
  Scatter(job, flavor);
  Accumulate(job, flavor);
  DrawTickets<int64_t>(job, flavor, MPI_INT64_T);
  DrawTickets<int32_t>(job, flavor, MPI_INT32_T);
  CountUnderLock(job, flavor);
}

}  // namespace

void RunWindows(Job& job) { RunWindowsOf(job, Flavor::kCreated); }

// Rank 0 makes no call until the last rank has put a large block into its memory, and then a flag.
void RunAbsentTarget(Job& job) {
  const Bytes block = Pattern(70000, 1);
  const int count = CountOf(block);
  const Window window(job, Flavor::kCreated, 8 + block.size());
  MPI_Win_lock_all(0, window.handle());
  MPI_Barrier(MPI_COMM_WORLD);
  if (job.rank == 0) {
    while (std::atomic_ref(window.bytes().front()).load() == 0) usleep(100);
    MPI_Win_sync(window.handle());
    Expect(std::ranges::equal(window.bytes().subspan(8), block), "a put to a rank outside MPI");
  } else if (job.rank == job.size - 1) {
    const uint8_t flag = 1;
    MPI_Put(block.data(), count, MPI_BYTE, 0, window.At(0, 8), count, MPI_BYTE, window.handle());
    MPI_Win_flush(0, window.handle());
    MPI_Put(&flag, 1, MPI_BYTE, 0, window.At(0, 0), 1, MPI_BYTE, window.handle());
    job.bytes += block.size();
  }
  MPI_Win_unlock_all(window.handle());
}

void RunDynamicWindows(Job& job) { RunWindowsOf(job, Flavor::kDynamic); }

void RunAllocatedWindows(Job& job) { RunWindowsOf(job, Flavor::kAllocated); }

}  // namespace weft::test
