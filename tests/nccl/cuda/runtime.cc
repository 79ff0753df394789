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

Runtime*& TheRuntime() {
  static Runtime* runtime = nullptr;
  return runtime;
}

int& ThisThreadsDevice() {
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
  cuda::Setup setup{.pci_addresses = {}, .exports_dma_bufs = gpus.dma_buf};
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

absl::Status Runtime::Start(const Gpus& gpus, Kernel kernel) {
  if (TheRuntime() != nullptr) return absl::AlreadyExistsError("the process has its GPUs already");
  WEFT_RETURN_IF_ERROR(LoadNvml(gpus.per_host));
  cuda::Control* driver = gpus.gpu_direct ? &LoadDriver(gpus) : nullptr;
  TheRuntime() = absl::WrapUnique(new Runtime(gpus, std::move(kernel), driver)).release();
  return absl::OkStatus();
}

Runtime& Runtime::Get() {
  Check(TheRuntime() != nullptr, "the stand-in runtime has been started");
  return *TheRuntime();
}

Runtime::Runtime(const Gpus& gpus, Kernel kernel, cuda::Control* driver)
    : gpus_(gpus),
      kernel_(std::move(kernel)),
      driver_(driver),
      memory_(driver),
      devices_(static_cast<size_t>(device_count())) {}

int Runtime::device() { return ThisThreadsDevice(); }

bool Runtime::SetDevice(int device) {
  if (device < 0 || device >= device_count()) return false;
  ThisThreadsDevice() = device;
  if (driver_ != nullptr) MakePrimaryContextCurrent(device);
  return true;
}

Stream& Runtime::StreamOf(void* handle) {
  if (reinterpret_cast<uintptr_t>(handle) <= kLastDefaultStream) return Current().default_stream;
  return *static_cast<Stream*>(handle);
}

void Runtime::LaunchKernel(void* stream, std::span<const std::byte> arguments) {
  Current().all_kernels.Add({StreamOf(stream).Launch(
      [this, copy = std::vector(arguments.begin(), arguments.end())] { kernel_(copy); })});
}

void Runtime::SynchronizeDevice() { Current().all_kernels.Synchronize(); }

}  // namespace weft::nccl_rig
