// The subset of the CUDA driver API that Weft calls. TEST_GPU_IS_COHERENT models cache-coherent
// GPUs, as on Grace. TEST_STREAM_IS_CAPTURED models a stream capture on another thread.

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <type_traits>
#include <utility>

#include "tests/cuda/gpus.h"

namespace {

using weft::cuda::Gpus;

// A context is its GPU's ordinal plus one.
CUcontext ContextOf(CUdevice gpu) {
  return std::bit_cast<CUcontext>(static_cast<uintptr_t>(gpu) + 1);
}
int GpuOf(CUcontext context) { return static_cast<int>(reinterpret_cast<uintptr_t>(context) - 1); }

CUcontext& CurrentContext() {
  thread_local CUcontext context = nullptr;
  return context;
}

bool IsSet(const char* variable) {
  return std::getenv(variable) != nullptr;  // NOLINT(concurrency-mt-unsafe): set between calls
}

bool GpusAreCoherent() { return IsSet("TEST_GPU_IS_COHERENT"); }

CUstreamCaptureMode& CaptureMode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

bool CaptureForbidsAllocating() {
  return CaptureMode() == CU_STREAM_CAPTURE_MODE_GLOBAL && IsSet("TEST_STREAM_IS_CAPTURED");
}

// Runs `body` unless the test has made this call fail.
template <typename Body>
CUresult Call(const char* name, Body body) {
  Gpus& gpus = Gpus::Get();
  gpus.RecordCall(name);
  if (gpus.ShouldFail(name)) return CUDA_ERROR_UNKNOWN;
  if constexpr (std::is_void_v<decltype(body(gpus))>) {
    body(gpus);
    return CUDA_SUCCESS;
  } else {
    return body(gpus);
  }
}

template <typename Body>
CUresult CallInContext(const char* name, Body body) {
  return CurrentContext() == nullptr ? CUDA_ERROR_INVALID_CONTEXT : Call(name, body);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h's are in another style.

CUresult cuInit(unsigned) {
  return Call("cuInit", [](Gpus& gpus) {
    return gpus.config().pci_addresses.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
  });
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE"
          : error == CUDA_ERROR_UNKNOWN ? "CUDA_ERROR_UNKNOWN"
                                        : nullptr;
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  return Call("cuDeviceGetCount",
              [&](Gpus& gpus) { *count = static_cast<int>(gpus.config().pci_addresses.size()); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return Call("cuDeviceGetAttribute", [&](Gpus& gpus) {
    *value = 0;
    if (attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) *value = gpus.config().exports_dma_bufs;
    if (attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) {
      *value = GpusAreCoherent();
    }
    if (attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS &&
        gpus.config().can_flush) {
      *value = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
    }
  });
}

CUresult cuDeviceGetPCIBusId(char* text, int size, CUdevice gpu) {
  return Call("cuDeviceGetPCIBusId", [&](Gpus& gpus) {
    std::snprintf(text, static_cast<size_t>(size), "%s",
                  gpus.config().pci_addresses.at(static_cast<size_t>(gpu)).c_str());
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned* flags, int* active) {
  *flags = 0;
  return Call("cuDevicePrimaryCtxGetState",
              [&](Gpus& gpus) { *active = gpus.AdjustRetainCount(gpu, 0) != 0; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  *context = ContextOf(gpu);
  return Call("cuDevicePrimaryCtxRetain", [&](Gpus& gpus) { gpus.AdjustRetainCount(gpu, 1); });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice gpu) {
  return Call("cuDevicePrimaryCtxRelease", [&](Gpus& gpus) { gpus.AdjustRetainCount(gpu, -1); });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return Call("cuCtxGetCurrent", [&](Gpus&) { *context = CurrentContext(); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return Call("cuCtxSetCurrent", [&](Gpus&) { CurrentContext() = context; });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return Call("cuThreadExchangeStreamCaptureMode", [&](Gpus&) { std::swap(*mode, CaptureMode()); });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  if (CaptureForbidsAllocating()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return CallInContext("cuMemAlloc", [&](Gpus& gpus) {
    *address = reinterpret_cast<CUdeviceptr>(gpus.Allocate(size, GpuOf(CurrentContext())).data());
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  if (CaptureForbidsAllocating()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return CallInContext("cuMemFree",
                       [&](Gpus& gpus) { gpus.Free(std::bit_cast<std::byte*>(address)); });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return Call("cuPointerGetAttribute", [&](Gpus& gpus) {
    const std::optional<int> gpu = gpus.GpuOf({std::bit_cast<std::byte*>(address), 1});
    if (!gpu || attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return CUDA_ERROR_INVALID_VALUE;
    *static_cast<int*>(value) = *gpu;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr address, size_t,
                                       CUmemRangeHandleType, unsigned long long flags) {
  if (flags != 0 && !GpusAreCoherent()) return CUDA_ERROR_INVALID_VALUE;
  return CallInContext("cuMemGetHandleForAddressRange", [&](Gpus& gpus) {
    *static_cast<int*>(handle) = gpus.ExportDmaBuf(std::bit_cast<std::byte*>(address));
  });
}

// Unlike the real call, this needs no current context, because test threads have none.
CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget,
                                    CUflushGPUDirectRDMAWritesScope) {
  return Call("cuFlushGPUDirectRDMAWrites", [](Gpus& gpus) {
    if (!gpus.config().can_flush) return CUDA_ERROR_NOT_SUPPORTED;
    if (!GpusAreCoherent()) gpus.FlushAll();
    return CUDA_SUCCESS;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

extern "C" [[gnu::visibility("default")]] weft::cuda::Control* weft_cuda_control() {
  return &Gpus::Get();
}
