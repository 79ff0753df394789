// Wraps Weft and counts NCCL's calls. With SPY_CORRUPTS set, it corrupts the data that it sends.

#include <cstdlib>

#include "tests/nccl/spy.h"
#include "tests/nccl/weft_vtable.h"

weft::nccl_rig::SpyCounts* weft_spy_counts() {
  static weft::nccl_rig::SpyCounts counts;
  return &counts;
}

namespace weft::nccl_rig {
namespace {

using nccl::Result;

void UpdateMax(std::atomic<size_t>& maximum, size_t value) {
  for (size_t seen = maximum; seen < value && !maximum.compare_exchange_weak(seen, value);) {
  }
}

bool ShouldCorrupt() {
  static const bool kCorrupts = std::getenv("SPY_CORRUPTS") != nullptr;  // NOLINT(concurrency-*)
  return kCorrupts;
}

template <int kVersion>
void CountRegistrations(nccl::NetVtable<kVersion>& table) {
  table.regMr = [](void* comm, void* data, size_t size, int kind, void** memory) {
    const Result result = WeftVtable<kVersion>().regMr(comm, data, size, kind, memory);
    if (result != Result::kSuccess) return result;
    ++weft_spy_counts()->open_registrations;
    if (kind == nccl::kPtrCuda) ++weft_spy_counts()->gpu_pointer_registrations;
    return result;
  };
  table.regMrDmaBuf = [](auto... arguments) {
    const Result result = WeftVtable<kVersion>().regMrDmaBuf(arguments...);
    if (result != Result::kSuccess) return result;
    ++weft_spy_counts()->open_registrations;
    ++weft_spy_counts()->dma_buf_registrations;
    return result;
  };
  table.deregMr = [](void* comm, void* memory) {
    const Result result = WeftVtable<kVersion>().deregMr(comm, memory);
    if (result == Result::kSuccess && memory != nullptr) --weft_spy_counts()->open_registrations;
    return result;
  };
}

template <int kVersion>
nccl::NetVtable<kVersion> SpyVtable() {
  nccl::NetVtable<kVersion> table = WeftVtable<kVersion>();
  CountRegistrations(table);
  table.isend = [](void* comm, void* data, size_t size, int tag, void* memory, void* profiler,
                   void** request) {
    // Overwrites the byte, because NCCL's retry of an unposted send would undo a bit flip.
    if (ShouldCorrupt() && size != 0) *static_cast<std::byte*>(data) = std::byte{0x5a};
    const Result result =
        WeftVtable<kVersion>().isend(comm, data, size, tag, memory, profiler, request);
    if (*request != nullptr) UpdateMax(weft_spy_counts()->max_send_size, size);
    return result;
  };
  table.irecv = [](void* comm, int count, void** data, size_t* sizes, int* tags, void** memory,
                   void** profiler, void** request) {
    const Result result =
        WeftVtable<kVersion>().irecv(comm, count, data, sizes, tags, memory, profiler, request);
    if (*request != nullptr) {
      UpdateMax(weft_spy_counts()->max_receive_group, static_cast<size_t>(count));
    }
    return result;
  };
  table.iflush = [](void* comm, int count, void** data, int* sizes, void** memory, void** request) {
    const Result result = WeftVtable<kVersion>().iflush(comm, count, data, sizes, memory, request);
    if (*request != nullptr) ++weft_spy_counts()->flushes;
    return result;
  };
  return table;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
extern const nccl::NetVtable<10> ncclNetPlugin_v10 = SpyVtable<10>();
extern const nccl::NetVtable<11> ncclNetPlugin_v11 = SpyVtable<11>();
extern const nccl::NetVtable<12> ncclNetPlugin_v12 = SpyVtable<12>();
}
#pragma GCC visibility pop

}  // namespace weft::nccl_rig
