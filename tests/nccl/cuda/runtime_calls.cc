#include "tests/nccl/cuda/runtime_calls.h"

#include <cuda_runtime_api.h>

#include <bit>
#include <cstdio>
#include <cstring>
#include <memory>

#include "tests/nccl/cuda/driver_calls.h"
#include "tests/nccl/cuda/pci.h"
#include "tests/nccl/cuda/runtime.h"

namespace weft::nccl_rig {
namespace {

using Calls = std::map<std::string_view, void*>;

constexpr int kMultiprocessors = 108;
constexpr auto kNoOp = [](auto...) { return cudaSuccess; };

template <typename T, typename Value>
cudaError_t RuntimeReturn(T* out, Value value) {
  if (out != nullptr) *out = static_cast<T>(value);
  return cudaSuccess;
}

cudaError_t ValidIf(bool valid) { return valid ? cudaSuccess : cudaErrorInvalidValue; }

cudaError_t GetEntryPoint(const char* name, void** call, unsigned long long,
                          cudaDriverEntryPointQueryResult* result) {
  *call = FindDriverCall(name);
  return RuntimeReturn(result, cudaDriverEntryPointSuccess);
}

cudaError_t GetEntryPointOfCuda11(const char* name, void** call, unsigned long long flags) {
  return GetEntryPoint(name, call, flags, nullptr);
}

cudaError_t GetAttribute(int* value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return RuntimeReturn(value, kComputeMajor);
    case cudaDevAttrComputeCapabilityMinor:
      return RuntimeReturn(value, kComputeMinor);
    case cudaDevAttrMultiProcessorCount:
      return RuntimeReturn(value, kMultiprocessors);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return RuntimeReturn(value, 160 << 10);
    case cudaDevAttrGPUDirectRDMASupported:
      return RuntimeReturn(value, CudaRuntime::Get().gpus().gpu_direct);
    default:
      return RuntimeReturn(value, 0);
  }
}

// The struct is shorter in CUDA 11, so only the part that all releases share is written.
cudaError_t GetProperties(cudaDeviceProp* properties, int device) {
  std::memset(properties, 0, offsetof(cudaDeviceProp, managedMemory));
  std::snprintf(properties->name, sizeof(properties->name), "Stand-in GPU");
  properties->major = kComputeMajor;
  properties->minor = kComputeMinor;
  properties->totalGlobalMem = size_t{16} << 30;
  properties->multiProcessorCount = kMultiprocessors;
  properties->warpSize = 32;
  properties->pciBusID = kFirstGpuBus + device % CudaRuntime::Get().gpus().per_host;
  return cudaSuccess;
}

cudaError_t GetPciAddress(char* text, int size, int device) {
  const std::string address = PciAddressOfGpu(device % CudaRuntime::Get().gpus().per_host);
  return ValidIf(std::snprintf(text, static_cast<size_t>(size), "%s", address.c_str()) < size);
}

cudaError_t FindByPciAddress(int* device, const char* address) {
  return RuntimeReturn(
      device, CudaRuntime::host() * CudaRuntime::Get().gpus().per_host + GpuAtPciAddress(address));
}

Calls DeviceCalls() {
  return {
      WEFT_CUDA_CALL(cudaGetDriverEntryPoint, GetEntryPoint),
      WEFT_CUDA_CALL(cudaDriverGetVersion,
                     [](int* out) { return RuntimeReturn(out, CUDART_VERSION); }),
      WEFT_CUDA_CALL(cudaRuntimeGetVersion,
                     [](int* out) { return RuntimeReturn(out, CUDART_VERSION); }),
      WEFT_CUDA_CALL(cudaGetLastError, [] { return cudaSuccess; }),
      WEFT_CUDA_CALL(cudaGetErrorString,
                     [](cudaError_t) { return "the stand-in for CUDA's runtime refused a call"; }),
      WEFT_CUDA_CALL(cudaGetDevice,
                     [](int* out) { return RuntimeReturn(out, CudaRuntime::device()); }),
      WEFT_CUDA_CALL(cudaSetDevice,
                     [](int device) { return ValidIf(CudaRuntime::Get().SetDevice(device)); }),
      WEFT_CUDA_CALL(
          cudaGetDeviceCount,
          [](int* out) { return RuntimeReturn(out, CudaRuntime::Get().device_count()); }),
      WEFT_CUDA_CALL(cudaDeviceGetPCIBusId, GetPciAddress),
      WEFT_CUDA_CALL(cudaDeviceGetByPCIBusId, FindByPciAddress),
      WEFT_CUDA_CALL(cudaDeviceGetAttribute, GetAttribute),
      WEFT_CUDA_CALL(cudaGetDeviceProperties, GetProperties),
      WEFT_CUDA_CALL(cudaDeviceSetLimit, kNoOp),
      WEFT_CUDA_CALL(cudaDeviceCanAccessPeer,
                     [](int* out, int one, int other) { return RuntimeReturn(out, one != other); }),
      WEFT_CUDA_CALL(cudaDeviceEnablePeerAccess, kNoOp),
      WEFT_CUDA_CALL(cudaDeviceDisablePeerAccess, kNoOp),
  };
}

CudaMemory& GetMemory() { return CudaRuntime::Get().memory(); }

cudaError_t AllocateOn(std::optional<int> gpu, void** out, size_t size) {
  *out = GetMemory().Allocate(size, gpu);
  return *out != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t FreeNow(void* start) { return ValidIf(start == nullptr || GetMemory().Free(start)); }

// Like cudaFree, waits for kernels. NCCL relies on this when it frees memory that an aborted kernel
// still reads.
cudaError_t FreeAfterKernels(void* start) {
  CudaRuntime::Get().SynchronizeDevice();
  return FreeNow(start);
}

cudaError_t FreeAfterStream(void* start, cudaStream_t stream) {
  CudaRuntime::Get().StreamOf(stream).Synchronize();
  return FreeNow(start);
}

cudaError_t GetPointerAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {};
  const std::optional<CudaMemory::Block> block = GetMemory().Find(address);
  if (!block) return cudaSuccess;
  attributes->type = block->gpu ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  attributes->device = block->gpu.value_or(CudaRuntime::device());
  return RuntimeReturn(&attributes->devicePointer, const_cast<void*>(address));
}

cudaError_t ExportMemory(cudaIpcMemHandle_t* handle, void* address) {
  static_assert(sizeof(CudaMemory::IpcHandle) <= sizeof(*handle));
  const std::optional<CudaMemory::IpcHandle> ipc_handle = GetMemory().Export(address);
  if (ipc_handle) std::memcpy(handle, &*ipc_handle, sizeof(*ipc_handle));
  return ValidIf(ipc_handle.has_value());
}

cudaError_t ImportMemory(void** out, cudaIpcMemHandle_t handle, unsigned) {
  CudaMemory::IpcHandle ipc_handle{};
  std::memcpy(&ipc_handle, &handle, sizeof(ipc_handle));
  *out = GetMemory().Import(ipc_handle, CudaRuntime::device());
  return ValidIf(*out != nullptr);
}

Calls MemoryCalls() {
  const auto allocate = [](void** out, size_t size, auto...) {
    return AllocateOn(CudaRuntime::device(), out, size);
  };
  const auto copy = [](void* to, const void* from, size_t size, auto...) {
    std::memmove(GetMemory().HostView(to), GetMemory().HostView(from), size);
    return cudaSuccess;
  };
  const auto fill = [](void* to, int value, size_t size, auto...) {
    std::memset(GetMemory().HostView(to), value, size);
    return cudaSuccess;
  };
  return {
      WEFT_CUDA_CALL(cudaMalloc, allocate),
      WEFT_CUDA_CALL(cudaMallocAsync, allocate),
      WEFT_CUDA_CALL(cudaMallocFromPoolAsync, allocate),
      WEFT_CUDA_CALL(cudaHostAlloc,
                     [](void** out, size_t size, unsigned) { return AllocateOn({}, out, size); }),
      WEFT_CUDA_CALL(cudaFree, FreeAfterKernels),
      WEFT_CUDA_CALL(cudaFreeHost, FreeAfterKernels),
      WEFT_CUDA_CALL(cudaFreeAsync, FreeAfterStream),
      WEFT_CUDA_CALL(cudaHostRegister, kNoOp),
      WEFT_CUDA_CALL(cudaHostUnregister, kNoOp),
      WEFT_CUDA_CALL(
          cudaHostGetDevicePointer,
          [](void** out, void* address, unsigned) { return RuntimeReturn(out, address); }),
      WEFT_CUDA_CALL(cudaMemPoolCreate,
                     [](cudaMemPool_t* out, auto) {
                       return RuntimeReturn(out, static_cast<void*>(&GetMemory()));
                     }),
      WEFT_CUDA_CALL(cudaMemPoolDestroy, kNoOp),
      WEFT_CUDA_CALL(cudaMemPoolSetAttribute, kNoOp),
      WEFT_CUDA_CALL(cudaMemcpy, copy),
      WEFT_CUDA_CALL(cudaMemcpyAsync, copy),
      WEFT_CUDA_CALL(cudaMemset, fill),
      WEFT_CUDA_CALL(cudaMemsetAsync, fill),
      WEFT_CUDA_CALL(cudaPointerGetAttributes, GetPointerAttributes),
      WEFT_CUDA_CALL(cudaIpcGetMemHandle, ExportMemory),
      WEFT_CUDA_CALL(cudaIpcOpenMemHandle, ImportMemory),
      WEFT_CUDA_CALL(cudaIpcCloseMemHandle, FreeNow),
  };
}

CudaStream& StreamOf(void* handle) { return CudaRuntime::Get().StreamOf(handle); }

Calls StreamCalls() {
  const auto create = [](auto* out, auto...) {
    return RuntimeReturn(out, static_cast<void*>(std::make_unique<CudaStream>().release()));
  };
  const auto destroy = [](auto handle) {
    const std::unique_ptr<CudaStream> owned(&StreamOf(handle));
    return cudaSuccess;
  };
  const auto synchronize = [](auto handle) {
    StreamOf(handle).Synchronize();
    return cudaSuccess;
  };
  const auto query = [](auto handle) {
    return StreamOf(handle).Unfinished().empty() ? cudaSuccess : cudaErrorNotReady;
  };
  const auto never_capturing = [](cudaStream_t, cudaStreamCaptureStatus* status, auto...) {
    return RuntimeReturn(status, cudaStreamCaptureStatusNone);
  };
  return {
      WEFT_CUDA_CALL(cudaStreamCreateWithFlags, create),
      WEFT_CUDA_CALL(cudaEventCreate, create),
      WEFT_CUDA_CALL(cudaEventCreateWithFlags, create),
      WEFT_CUDA_CALL(cudaStreamDestroy, destroy),
      WEFT_CUDA_CALL(cudaEventDestroy, destroy),
      WEFT_CUDA_CALL(cudaStreamSynchronize, synchronize),
      WEFT_CUDA_CALL(cudaEventSynchronize, synchronize),
      WEFT_CUDA_CALL(cudaStreamQuery, query),
      WEFT_CUDA_CALL(cudaEventQuery, query),
      WEFT_CUDA_CALL(cudaStreamGetId,
                     [](cudaStream_t stream, unsigned long long* out) {
                       return RuntimeReturn(out, std::bit_cast<uintptr_t>(stream));
                     }),
      WEFT_CUDA_CALL(cudaStreamWaitEvent,
                     [](cudaStream_t stream, cudaEvent_t event, unsigned) {
                       StreamOf(stream).Add(StreamOf(event).Unfinished());
                       return cudaSuccess;
                     }),
      WEFT_CUDA_CALL(cudaEventRecord,
                     [](cudaEvent_t event, cudaStream_t stream) {
                       StreamOf(event).Replace(StreamOf(stream).Unfinished());
                       return cudaSuccess;
                     }),
      WEFT_CUDA_CALL(cudaThreadExchangeStreamCaptureMode, kNoOp),
      WEFT_CUDA_CALL(cudaStreamIsCapturing, never_capturing),
      WEFT_CUDA_CALL(cudaStreamGetCaptureInfo, never_capturing),
  };
}

Calls KernelCalls() {
  return {
      WEFT_CUDA_CALL(cudaDeviceSynchronize,
                     [] {
                       CudaRuntime::Get().SynchronizeDevice();
                       return cudaSuccess;
                     }),
      WEFT_CUDA_CALL(cudaLaunchHostFunc,
                     [](cudaStream_t stream, cudaHostFn_t function, void* argument) {
                       StreamOf(stream).Launch([=] { function(argument); });
                       return cudaSuccess;
                     }),
      // This struct, too, is shorter in CUDA 11.
      WEFT_CUDA_CALL(cudaFuncGetAttributes,
                     [](cudaFuncAttributes* attributes, const void*) {
                       attributes->localSizeBytes = attributes->sharedSizeBytes = 0;
                       return cudaSuccess;
                     }),
      WEFT_CUDA_CALL(cudaFuncSetAttribute, kNoOp),
      WEFT_CUDA_CALL(cudaGetFuncBySymbol,
                     [](cudaFunction_t* out, const void* symbol) {
                       return RuntimeReturn(out, const_cast<void*>(symbol));
                     }),
  };
}

}  // namespace

std::map<std::string_view, void*> RuntimeCalls(int cuda_major) {
  Calls calls = DeviceCalls();
  calls.merge(MemoryCalls());
  calls.merge(StreamCalls());
  calls.merge(KernelCalls());
  if (cuda_major == 11) {
    calls["cudaGetDriverEntryPoint"] = reinterpret_cast<void*>(&GetEntryPointOfCuda11);
  }
  return calls;
}

}  // namespace weft::nccl_rig
