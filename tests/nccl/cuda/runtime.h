#pragma once

#include <functional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "tests/nccl/cuda/memory.h"
#include "tests/nccl/cuda/stream.h"

namespace weft::nccl_rig {

// The GPUs that a process sees. CUDA numbers them host by host.
struct Gpus {
  int per_host = 1;
  // With more than one host, a single process runs the whole job, with a thread for each rank.
  int hosts = 1;
  // Allocates GPU memory from the stand-in driver in tests/cuda, and reports GPUDirect support.
  bool gpu_direct = false;
  bool dma_buf = true;
};

// The state of the stand-in CUDA runtime. Copies are synchronous, and every kernel launch runs the
// same host function. Thread-safe.
class CudaRuntime : NonMovable {
 public:
  using Kernel = std::function<void(std::span<const std::byte> arguments)>;

  // Call once per process, before it starts threads. The runtime is never destroyed, because NCCL's
  // threads may still run at exit.
  static absl::Status Start(const Gpus& gpus, Kernel kernel);
  static CudaRuntime& Get();

  const Gpus& gpus() const { return gpus_; }
  int device_count() const { return gpus_.hosts * gpus_.per_host; }
  // Null without GPUDirect.
  cuda::Control* driver() const { return driver_; }
  CudaMemory& memory() { return memory_; }

  // The calling thread's current device.
  static int device();
  static int host() { return device() / Get().gpus_.per_host; }
  bool SetDevice(int device);

  // `handle` is a cudaStream_t or a cudaEvent_t.
  CudaStream& StreamOf(void* handle);
  void LaunchKernel(void* stream, std::span<const std::byte> arguments);
  // Waits for the kernels on this thread's device.
  void SynchronizeDevice();

 private:
  struct Device {
    CudaStream default_stream;
    CudaStream all_kernels;
  };

  CudaRuntime(const Gpus& gpus, Kernel kernel, cuda::Control* driver);

  Device& Current() { return devices_[static_cast<size_t>(device())]; }

  const Gpus gpus_;
  const Kernel kernel_;
  cuda::Control* const driver_;
  CudaMemory memory_;
  std::vector<Device> devices_;
};

}  // namespace weft::nccl_rig
