#pragma once

#include <atomic>
#include <cstddef>

namespace weft::nccl_rig {

// Counts of NCCL's successful calls to Weft through libnccl-net-spy.so.
struct SpyCounts {
  std::atomic<size_t> gpu_pointer_registrations;
  std::atomic<size_t> dma_buf_registrations;
  // Includes host memory.
  std::atomic<size_t> open_registrations;
  // Counts only the flushes that returned a request.
  std::atomic<size_t> flushes;
  std::atomic<size_t> max_receive_group;
  std::atomic<size_t> max_send_size;
};

inline constexpr const char* kSpyPlugin = "tests/nccl/libnccl-net-spy.so";

}  // namespace weft::nccl_rig

extern "C" [[gnu::visibility("default")]] weft::nccl_rig::SpyCounts* weft_spy_counts();
