#pragma once

#include <atomic>
#include <cstddef>

namespace weft::nccl_rig {

// What NCCL has asked of Weft through libnccl-net-spy.so, and Weft has accepted.
struct SpyCounts {
  std::atomic<size_t> gpu_pointer_registrations;
  std::atomic<size_t> dma_buf_registrations;
  // Of every kind of memory.
  std::atomic<size_t> open_registrations;
  // Those that Weft did not finish at once.
  std::atomic<size_t> flushes;
  std::atomic<size_t> largest_receive_group;
  std::atomic<size_t> largest_send;
};

inline constexpr const char* kSpyPlugin = "tests/nccl/libnccl-net-spy.so";

}  // namespace weft::nccl_rig

extern "C" [[gnu::visibility("default")]] weft::nccl_rig::SpyCounts* weft_spy_counts();
