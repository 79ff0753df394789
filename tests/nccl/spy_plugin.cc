// Wraps Weft and counts NCCL's calls. With SPY_CORRUPTS set, it corrupts the data that it sends.

#include <cstdlib>

#include "tests/nccl/spy.h"
#include "tests/nccl/weft_table.h"

weft::nccl_rig::SpyCounts* weft_spy_counts() {
  static weft::nccl_rig::SpyCounts counts;
  return &counts;
}

namespace weft::nccl_rig {
namespace {

using nccl::Result;

void RaiseTo(std::atomic<size_t>& largest, size_t value) {
  for (size_t seen = largest; seen < value && !largest.compare_exchange_weak(seen, value);) {
  }
}

bool Corrupts() {
  static const bool kCorrupts = std::getenv("SPY_CORRUPTS") != nullptr;  // NOLINT(concurrency-*)
  return kCorrupts;
}

template <int kVersion>
void CountRegistrations(nccl::Table<kVersion>& table) {
  table.register_memory = [](void* comm, void* data, size_t size, int kind, void** memory) {
    const Result result = WeftTable<kVersion>().register_memory(comm, data, size, kind, memory);
    if (result != Result::kSuccess) return result;
    ++weft_spy_counts()->open_registrations;
    if (kind == nccl::kCudaMemory) ++weft_spy_counts()->gpu_pointer_registrations;
    return result;
  };
  table.register_dma_buf = [](auto... arguments) {
    const Result result = WeftTable<kVersion>().register_dma_buf(arguments...);
    if (result != Result::kSuccess) return result;
    ++weft_spy_counts()->open_registrations;
    ++weft_spy_counts()->dma_buf_registrations;
    return result;
  };
  table.deregister_memory = [](void* comm, void* memory) {
    const Result result = WeftTable<kVersion>().deregister_memory(comm, memory);
    if (result == Result::kSuccess && memory != nullptr) --weft_spy_counts()->open_registrations;
    return result;
  };
}

template <int kVersion>
nccl::Table<kVersion> SpyTable() {
  nccl::Table<kVersion> table = WeftTable<kVersion>();
  CountRegistrations(table);
  table.send = [](void* comm, void* data, size_t size, int tag, void* memory, void* profiler,
                  void** request) {
    // Overwrites the byte, because NCCL's retry of an unposted send would undo a bit flip.
    if (Corrupts() && size != 0) *static_cast<std::byte*>(data) = std::byte{0x5a};
    const Result result =
        WeftTable<kVersion>().send(comm, data, size, tag, memory, profiler, request);
    if (*request != nullptr) RaiseTo(weft_spy_counts()->largest_send, size);
    return result;
  };
  table.receive = [](void* comm, int count, void** data, size_t* sizes, int* tags, void** memory,
                     void** profiler, void** request) {
    const Result result =
        WeftTable<kVersion>().receive(comm, count, data, sizes, tags, memory, profiler, request);
    if (*request != nullptr) {
      RaiseTo(weft_spy_counts()->largest_receive_group, static_cast<size_t>(count));
    }
    return result;
  };
  table.flush = [](void* comm, int count, void** data, int* sizes, void** memory, void** request) {
    const Result result = WeftTable<kVersion>().flush(comm, count, data, sizes, memory, request);
    if (*request != nullptr) ++weft_spy_counts()->flushes;
    return result;
  };
  return table;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
extern const nccl::Table<10> ncclNetPlugin_v10 = SpyTable<10>();
extern const nccl::Table<11> ncclNetPlugin_v11 = SpyTable<11>();
extern const nccl::Table<12> ncclNetPlugin_v12 = SpyTable<12>();
}
#pragma GCC visibility pop

}  // namespace weft::nccl_rig
