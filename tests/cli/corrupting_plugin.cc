// Wraps Weft, and corrupts the first byte of each sent message above 8 bytes. It shows that the
// data checks of `weft demo` and `weft perf` can fail.

#include <atomic>
#include <chrono>
#include <thread>

#include "tests/cli/wrapped_plugin.h"

namespace weft {
namespace {

nccl::NetVtable<12> CorruptingVtable() noexcept {
  static std::atomic<bool> damaged = false;
  nccl::NetVtable<12> table = WeftVtable();
  table.isend = [](void* comm, void* data, size_t size, int tag, void* memory, void* profiler,
                   void** request) {
    if (size > 8) {
      *static_cast<unsigned char*>(data) += 1;
      damaged = true;
    }
    return WeftVtable().isend(comm, data, size, tag, memory, profiler, request);
  };
  // Makes the side that detects the corruption exit last. Its error must still be reported.
  table.finalize = [](void* context) {
    const auto result = WeftVtable().finalize(context);
    if (!damaged) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    return result;
  };
  return table;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const nccl::NetVtable<12> ncclNetPlugin_v12 =
    CorruptingVtable();

}  // namespace weft
