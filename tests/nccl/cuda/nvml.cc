// A stand-in for the part of NVML that NCCL calls. Any NVLinks come from NCCL_TOPO_FILE.

#include <atomic>
#include <cstdint>

#include "tests/nccl/cuda/pci.h"

namespace {

enum Result { kSuccess = 0, kNotSupported = 3, kNotFound = 6 };

// A pointer-sized nvmlDevice_t that holds the GPU's index plus one.
using Gpu = intptr_t;

std::atomic<int>& GpuCount() {
  static std::atomic<int> count = 0;
  return count;
}

Result Find(int index, Gpu* gpu) {
  if (index < 0 || index >= GpuCount()) return kNotFound;
  *gpu = index + 1;
  return kSuccess;
}

template <typename T>
Result NvmlReturn(T* out, T value) {
  *out = value;
  return kSuccess;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void weft_nvml_set_gpu_count(int count) { GpuCount() = count; }

Result nvmlInit() { return kSuccess; }
Result nvmlInit_v2() { return kSuccess; }
Result nvmlShutdown() { return kSuccess; }
const char* nvmlErrorString(Result) { return "the stand-in for NVML cannot do that"; }

Result nvmlDeviceGetCount_v2(int* count) { return NvmlReturn(count, GpuCount().load()); }
Result nvmlDeviceGetHandleByIndex(int index, Gpu* gpu) { return Find(index, gpu); }
Result nvmlDeviceGetHandleByPciBusId(const char* address, Gpu* gpu) {
  return Find(weft::nccl_rig::GpuAtPciAddress(address), gpu);
}
Result nvmlDeviceGetIndex(Gpu gpu, int* index) {
  return NvmlReturn(index, static_cast<int>(gpu - 1));
}

Result nvmlDeviceGetCudaComputeCapability(Gpu, int* major, int* minor) {
  *major = weft::nccl_rig::kComputeMajor;
  return NvmlReturn(minor, weft::nccl_rig::kComputeMinor);
}
// 0 is NVML_P2P_STATUS_OK.
Result nvmlDeviceGetP2PStatus(Gpu, Gpu, int, int* status) { return NvmlReturn(status, 0); }
Result nvmlDeviceGetCurrPcieLinkGeneration(Gpu, int* generation) {
  return NvmlReturn(generation, 4);
}
Result nvmlDeviceGetCurrPcieLinkWidth(Gpu, int* lanes) { return NvmlReturn(lanes, 16); }
Result nvmlDeviceGetPciInfo_v3(Gpu, void*) { return kNotSupported; }
Result nvmlDeviceGetPciInfoExt(Gpu, void*) { return kNotSupported; }
}
#pragma GCC visibility pop
