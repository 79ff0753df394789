// Point-to-point messages around a ring.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <numeric>
#include <string>

#include "tests/mpi_api/job.h"

namespace weft::test {
namespace {

using Isend = int (*)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
enum class Order { kReceiveFirst, kSendFirst };

constexpr uint8_t kUntouched = 0xee;

void PassAroundRing(Job& job, size_t size, Isend isend, Order order) {
  const Bytes out = Pattern(size, size + static_cast<size_t>(job.rank));
  Bytes in(size + 16, kUntouched);
  MPI_Request receive = MPI_REQUEST_NULL;
  MPI_Request send = MPI_REQUEST_NULL;
  const auto post_receive = [&] {
    MPI_Irecv(in.data(), CountOf(in), MPI_BYTE, job.Previous(), 1, MPI_COMM_WORLD, &receive);
  };
  if (order == Order::kReceiveFirst) {
    post_receive();
    MPI_Barrier(MPI_COMM_WORLD);
  }
  isend(out.data(), CountOf(out), MPI_BYTE, job.Next(), 1, MPI_COMM_WORLD, &send);
  if (order == Order::kSendFirst) {
    MPI_Probe(job.Previous(), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    post_receive();
  }
  MPI_Status status;
  MPI_Wait(&receive, &status);
  MPI_Wait(&send, MPI_STATUS_IGNORE);

  int received = 0;
  MPI_Get_count(&status, MPI_BYTE, &received);
  Bytes expected = Pattern(size, size + static_cast<size_t>(job.Previous()));
  expected.resize(in.size(), kUntouched);
  Expect(static_cast<size_t>(received) == size && in == expected,
         "a message of " + std::to_string(size));
  job.bytes += size;
}

// Blocks of 24 bytes, each `stride` after the last.
constexpr size_t kBlock = 24;

Bytes Spread(const Bytes& packed, size_t stride) {
  Bytes spread(packed.size() / kBlock * stride, kUntouched);
  for (size_t i = 0; i < packed.size() / kBlock; ++i) {
    std::copy_n(&packed[i * kBlock], kBlock, &spread[i * stride]);
  }
  return spread;
}

MPI_Datatype VectorOf(size_t blocks, size_t stride) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(static_cast<int>(blocks), kBlock / 8, static_cast<int>(stride / 8), MPI_UINT64_T,
                  &type);
  MPI_Type_commit(&type);
  return type;
}

// Starts all sends before posting any receive.
void Flood(Job& job, size_t count, size_t size) {
  const Bytes out = Pattern(count * size, static_cast<size_t>(job.rank));
  Bytes in(out.size());
  std::vector<MPI_Request> requests(2 * count);
  for (size_t i = 0; i < count; ++i) {
    MPI_Isend(&out[i * size], static_cast<int>(size), MPI_BYTE, job.Next(), 2, MPI_COMM_WORLD,
              &requests[i]);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  for (size_t i = 0; i < count; ++i) {
    MPI_Irecv(&in[i * size], static_cast<int>(size), MPI_BYTE, job.Previous(), 2, MPI_COMM_WORLD,
              &requests[count + i]);
  }
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  Expect(in == Pattern(in.size(), static_cast<size_t>(job.Previous())),
         "a flood of " + std::to_string(size));
  job.bytes += in.size();
}

// ob1 numbers its messages with 16 bits, so a large one must not overtake this many small ones.
void CheckOrdering(Job& job) {
  constexpr int kSmall = 70000;
  constexpr size_t kLarge = 20000;
  std::vector<int> numbers(kSmall);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Bytes large = Pattern(kLarge, 0);
  if (job.rank == 0) {
    std::vector<MPI_Request> requests;
    for (const int& number : numbers) {
      MPI_Isend(&number, sizeof(number), MPI_BYTE, 1, 6, MPI_COMM_WORLD, &requests.emplace_back());
    }
    MPI_Isend(large.data(), CountOf(large), MPI_BYTE, 1, 6, MPI_COMM_WORLD,
              &requests.emplace_back());
    MPI_Waitall(kSmall + 1, requests.data(), MPI_STATUSES_IGNORE);
  } else if (job.rank == 1) {
    Bytes in(kLarge);
    for (const int number : numbers) {
      MPI_Recv(in.data(), CountOf(in), MPI_BYTE, 0, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      Expect(std::memcmp(in.data(), &number, sizeof(number)) == 0, "the order of small messages");
    }
    MPI_Recv(in.data(), CountOf(in), MPI_BYTE, 0, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    Expect(in == large, "the large message behind them");
    job.bytes += kSmall * sizeof(int) + kLarge;
  }
}

// Rank 0 stops itself, including its progress thread, as soon as its sends complete.
void SendAndStop(Job& job, size_t count, bool blocking) {
  int process = getpid();
  MPI_Bcast(&process, 1, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  const Bytes out = Pattern(count, count);
  Bytes in(count);
  std::vector<MPI_Request> requests(count, MPI_REQUEST_NULL);
  if (job.rank == 0) {
    for (size_t i = 0; i < count; ++i) {
      blocking ? MPI_Send(&out[i], 1, MPI_BYTE, 1, 3, MPI_COMM_WORLD)
               : MPI_Isend(&out[i], 1, MPI_BYTE, 1, 3, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(static_cast<int>(count), requests.data(), MPI_STATUSES_IGNORE);
    std::raise(SIGSTOP);
    MPI_Send(nullptr, 0, MPI_BYTE, 1, 4, MPI_COMM_WORLD);
  } else if (job.rank == 1) {
    for (uint8_t& byte : in) MPI_Recv(&byte, 1, MPI_BYTE, 0, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    Expect(in == out, "a burst");
    job.bytes += count;
    // Repeats SIGCONT, because rank 0 may not have stopped yet.
    for (int awake = 0; awake == 0; usleep(1000)) {
      kill(process, SIGCONT);
      MPI_Iprobe(0, 4, MPI_COMM_WORLD, &awake, MPI_STATUS_IGNORE);
    }
    MPI_Recv(nullptr, 0, MPI_BYTE, 0, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

}  // namespace

void RunSizes(Job& job) {
  for (const size_t size : Sizes(size_t{8} << 20)) {
    PassAroundRing(job, size, MPI_Isend, Order::kReceiveFirst);
    if (size <= 1 << 20) PassAroundRing(job, size, MPI_Isend, Order::kSendFirst);
  }
}

void RunModes(Job& job) {
  Bytes buffer(1 << 20);
  for (const size_t size : Sizes(128 << 10)) {
    PassAroundRing(job, size, MPI_Issend, Order::kSendFirst);
    PassAroundRing(job, size, MPI_Irsend, Order::kReceiveFirst);
    MPI_Buffer_attach(buffer.data(), CountOf(buffer));
    PassAroundRing(job, size, MPI_Ibsend, Order::kSendFirst);
    void* detached = nullptr;
    int detached_size = 0;
    MPI_Buffer_detach(static_cast<void*>(&detached), &detached_size);
  }
}

void RunDatatypes(Job& job) {
  using Strides = std::pair<size_t, size_t>;
  for (const size_t blocks : {2U, 10U, 11U, 339U, 340U, 342U, 2728U, 2731U, 40000U}) {
    for (const auto& [from, to] : {Strides{40, kBlock}, Strides{kBlock, 56}, Strides{40, 56}}) {
      const Bytes out = Spread(Pattern(blocks * kBlock, static_cast<size_t>(job.rank)), from);
      Bytes in(blocks * to, kUntouched);
      MPI_Datatype sent = VectorOf(blocks, from);
      MPI_Datatype received = VectorOf(blocks, to);
      MPI_Sendrecv(out.data(), 1, sent, job.Next(), 5, in.data(), 1, received, job.Previous(), 5,
                   MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      Expect(in == Spread(Pattern(blocks * kBlock, static_cast<size_t>(job.Previous())), to),
             "a vector of " + std::to_string(blocks));
      MPI_Type_free(&sent);
      MPI_Type_free(&received);
      job.bytes += blocks * kBlock;
    }
  }
}

// Each flood far exceeds the active-message credit.
void RunFlood(Job& job) {
  Flood(job, 10000, 8);
  Flood(job, 1500, 4000);
  Flood(job, 200, 60000);
  Flood(job, 200, 70000);
  CheckOrdering(job);
}

void RunBursts(Job& job) {
  for (const size_t count : {1U, 8U, 9U, 12U}) SendAndStop(job, count, true);
  SendAndStop(job, 100, false);
}

}  // namespace weft::test
