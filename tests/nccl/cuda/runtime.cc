#include "tests/nccl/cuda/runtime.h"

#include <cuda.h>
#include <dlfcn.h>

#include <utility>

#include "absl/memory/memory.h"
#include "core/check.h"
#include "core/status.h"
#include "tests/nccl/cuda/pci.h"

namespace weft::nccl_rig {
namespace {

// Stream handles up to this value denote a device's default stream.
constexpr uintptr_t kLastDefaultStream = 2;

CudaRuntime*& RuntimeInstance() {
  static CudaRuntime* runtime = nullptr;
  return runtime;
}

int& ThreadDevice() {
  thread_local int device = 0;
  return device;
}

// NCCL opens NVML by its soname, and so finds this preloaded stand-in.
absl::Status LoadNvml(int gpus) {
  void* nvml = dlopen("tests/nccl/cuda/libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (nvml == nullptr) return absl::NotFoundError(dlerror());  // NOLINT(concurrency-mt-unsafe)
  reinterpret_cast<void (*)(int)>(dlsym(nvml, "weft_nvml_set_gpu_count"))(gpus);
  return absl::OkStatus();
}

cuda::Control& LoadDriver(const Gpus& gpus) {
  cuda::DriverConfig setup{.pci_addresses = {}, .exports_dma_bufs = gpus.dma_buf};
  for (int device = 0; device < gpus.hosts * gpus.per_host; ++device) {
    setup.pci_addresses.push_back(PciAddressOfGpu(device % gpus.per_host));
  }
  cuda::Driver().Reset(setup);
  return cuda::Driver();
}

// The real runtime does the same. Weft's driver calls then run in that context.
void MakePrimaryContextCurrent(int device) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto retain = reinterpret_cast<decltype(&cuDevicePrimaryCtxRetain)>(
      dlsym(kDriver, "cuDevicePrimaryCtxRetain"));
  const auto set = reinterpret_cast<decltype(&cuCtxSetCurrent)>(dlsym(kDriver, "cuCtxSetCurrent"));
  CUcontext context = nullptr;
  Check(retain(&context, device) == CUDA_SUCCESS && set(context) == CUDA_SUCCESS,
        "the stand-in driver has a context for each GPU");
}

}  // namespace

absl::Status CudaRuntime::Start(const Gpus& gpus, Kernel kernel) {
  if (RuntimeInstance() != nullptr)
    return absl::AlreadyExistsError("the process has its GPUs already");
  WEFT_RETURN_IF_ERROR(LoadNvml(gpus.per_host));
  cuda::Control* driver = gpus.gpu_direct ? &LoadDriver(gpus) : nullptr;
  RuntimeInstance() = absl::WrapUnique(new CudaRuntime(gpus, std::move(kernel), driver)).release();
  return absl::OkStatus();
}

CudaRuntime& CudaRuntime::Get() {
  Check(RuntimeInstance() != nullptr, "the stand-in runtime has been started");
  return *RuntimeInstance();
}

CudaRuntime::CudaRuntime(const Gpus& gpus, Kernel kernel, cuda::Control* driver)
    : gpus_(gpus),
      kernel_(std::move(kernel)),
      driver_(driver),
      memory_(driver),
      devices_(static_cast<size_t>(device_count())) {}

int CudaRuntime::device() { return ThreadDevice(); }

bool CudaRuntime::SetDevice(int device) {
  if (device < 0 || device >= device_count()) return false;
  ThreadDevice() = device;
  if (driver_ != nullptr) MakePrimaryContextCurrent(device);
  return true;
}

CudaStream& CudaRuntime::StreamOf(void* handle) {
  if (reinterpret_cast<uintptr_t>(handle) <= kLastDefaultStream) return Current().default_stream;
  return *static_cast<CudaStream*>(handle);
}

void CudaRuntime::LaunchKernel(void* stream, std::span<const std::byte> arguments) {
  Current().all_kernels.Add({StreamOf(stream).Launch(
      [this, copy = std::vector(arguments.begin(), arguments.end())] { kernel_(copy); })});
}

void CudaRuntime::SynchronizeDevice() { Current().all_kernels.Synchronize(); }

}  // namespace weft::nccl_rig
