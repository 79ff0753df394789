#pragma once

#include <cstddef>
#include <cstdint>

// What this whole process holds, libfabric included.

namespace weft::test {

size_t OpenDescriptors();
size_t Threads();
size_t HeapBytesInUse();
// Calls to malloc and its kin so far, on any thread.
uint64_t AllocationsSoFar();

}  // namespace weft::test
