#include <array>
#include <numeric>

#include "tests/mpi_api/job.h"

namespace weft::test {
namespace {

void Broadcast(Job& job, size_t size) {
  for (int root = 0; root < job.size; ++root) {
    const Bytes expected = Pattern(size, static_cast<size_t>(root));
    Bytes bytes = job.rank == root ? expected : Bytes(size);
    MPI_Bcast(bytes.data(), CountOf(bytes), MPI_BYTE, root, MPI_COMM_WORLD);
    Expect(bytes == expected, "a broadcast");
    if (job.rank != root) job.bytes += size;
  }
}

void Exchange(Job& job, size_t size) {
  const auto between = [&](int from, int to) {
    return Pattern(size, static_cast<size_t>(from) * 100 + static_cast<size_t>(to));
  };
  const auto append = [](Bytes& to, const Bytes& more) {
    to.insert(to.end(), more.begin(), more.end());
  };
  Bytes out;
  Bytes expected;
  Bytes firsts;
  for (int rank = 0; rank < job.size; ++rank) {
    append(out, between(job.rank, rank));
    append(expected, between(rank, job.rank));
    append(firsts, between(rank, 0));
  }
  Bytes in(out.size());
  MPI_Alltoall(out.data(), static_cast<int>(size), MPI_BYTE, in.data(), static_cast<int>(size),
               MPI_BYTE, MPI_COMM_WORLD);
  Expect(in == expected, "an all-to-all");
  MPI_Allgather(out.data(), static_cast<int>(size), MPI_BYTE, in.data(), static_cast<int>(size),
                MPI_BYTE, MPI_COMM_WORLD);
  Expect(in == firsts, "an all-gather");
  job.bytes += 2 * size * static_cast<size_t>(job.size - 1);
}

// A blocking all-reduce over all ranks, and a nonblocking one over ranks of the same parity.
void Reduce(Job& job, size_t count) {
  std::vector<int64_t> own(count);
  std::iota(own.begin(), own.end(), job.rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, job.rank % 2, 0, &half);
  std::vector<int64_t> sums(count);
  std::vector<int64_t> minima(count);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(own.data(), minima.data(), static_cast<int>(count), MPI_INT64_T, MPI_MIN, half,
                 &request);
  MPI_Allreduce(own.data(), sums.data(), static_cast<int>(count), MPI_INT64_T, MPI_SUM,
                MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_free(&half);
  const int64_t ranks = job.size;
  for (size_t i = 0; i < count; ++i) {
    Expect(sums[i] == static_cast<int64_t>(i) * ranks + ranks * (ranks - 1) / 2, "a sum");
    Expect(minima[i] == static_cast<int64_t>(i) + job.rank % 2, "a minimum");
  }
  job.bytes += count * sizeof(int64_t);
}

}  // namespace

void RunCollectives(Job& job) {
  for (const size_t size : {8U, 1000U, 8192U, 70000U, 1U << 20}) {
    Broadcast(job, size);
    Exchange(job, size);
    Reduce(job, size / 8);
  }
}

}  // namespace weft::test
