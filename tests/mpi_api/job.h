#pragma once

#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <source_location>
#include <span>
#include <string_view>
#include <vector>

// An ordinary MPI program, which knows nothing of Weft. Its arguments name the parts to run.

namespace weft::test {

using Bytes = std::vector<uint8_t>;

struct Job {
  int Next() const { return (rank + 1) % size; }
  int Previous() const { return (rank + size - 1) % size; }

  int rank = 0;
  int size = 0;
  // Lower bounds on what a transport must have carried between this rank and the others.
  std::atomic<uint64_t> bytes = 0;
  std::atomic<uint64_t> atomics = 0;
};

// Aborts the job unless `condition` is true.
void Expect(bool condition, std::string_view what,
            std::source_location where = std::source_location::current());

// Returns bytes that depend on the seed and on their offset.
Bytes Pattern(size_t size, size_t seed);
inline int CountOf(const Bytes& bytes) { return static_cast<int>(bytes.size()); }

// Returns sizes on both sides of each protocol threshold of Open MPI or Weft, allowing for each of
// ob1's header sizes.
std::vector<size_t> Sizes(size_t max_size);

void RunSizes(Job& job);
void RunModes(Job& job);
void RunDatatypes(Job& job);
void RunFlood(Job& job);
void RunBursts(Job& job);
void RunCollectives(Job& job);
void RunWindows(Job& job);
void RunAbsentTarget(Job& job);
// Separate, because between hosts Open MPI 4.1.4 deadlocks on its own lock with dynamic windows.
void RunDynamicWindows(Job& job);
// Within one host, Open MPI puts these windows into shared memory.
void RunAllocatedWindows(Job& job);
void RunThreads(Job& job);

}  // namespace weft::test
