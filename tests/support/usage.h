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
// This thread's next call to malloc gives null. Under a sanitizer it has no effect.
void FailNextAllocation();

}  // namespace weft::test
