#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "absl/strings/str_format.h"

// GPU properties shared by the stand-ins for the CUDA runtime and NVML.

namespace weft::nccl_rig {

// An A100's compute capability. Before Hopper, NCCL flushes after each receive into GPU memory.
inline constexpr int kComputeMajor = 8;
inline constexpr int kComputeMinor = 0;

// A host's GPUs are on this bus and the following ones.
inline constexpr int kFirstGpuBus = 0xe0;

inline std::string PciAddressOfGpu(int index) {
  return absl::StrFormat("0000:%02X:00.0", kFirstGpuBus + index);
}

// Returns the GPU's index, which is out of range if no GPU has that address.
inline int GpuAtPciAddress(const char* address) {
  const char* colon = std::strchr(address, ':');
  if (colon == nullptr) return -1;
  return static_cast<int>(std::strtol(colon + 1, nullptr, 16)) - kFirstGpuBus;
}

}  // namespace weft::nccl_rig
