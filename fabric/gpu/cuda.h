#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/file_descriptor.h"
#include "core/non_movable.h"

namespace weft::fabric {

// The CUDA driver API. Loaded with dlopen so that the plugin loads without a driver, and never
// unloaded. Thread-safe.
class Cuda : NonMovable {
 public:
  // Temporary GPU memory for probing NICs.
  struct ProbeBuffer {
    std::span<std::byte> bytes;
    int gpu;
    absl::StatusOr<FileDescriptor> dma_buf;
    // The GPU is cache-coherent with the CPU, as on Grace. Its memory is then reachable over both
    // the coherent interconnect and PCIe, with no ordering between the two.
    bool coherent;
    // A dma-buf that maps the same memory over PCIe. Valid only on a coherent GPU.
    FileDescriptor pcie_dma_buf;
  };

  // Fails with NotFound if there is no driver or no GPU. Creates no context.
  static absl::StatusOr<std::unique_ptr<Cuda>> Open();
  ~Cuda();

  std::string DriverPath() const;
  // The newest CUDA version that the driver supports, such as "12.8". Empty if unknown.
  std::string DriverVersion() const;
  // The PCI addresses of the GPUs visible to this process, in sysfs format.
  std::vector<std::string> VisibleGpus() const;
  // Runs `probe` with a buffer on the calling thread's GPU, if it has one. Freeing the buffer waits
  // for running kernels.
  absl::Status WithProbeBuffer(absl::FunctionRef<void(const ProbeBuffer&)> probe) const;

  // The remaining methods never wait for a kernel.
  absl::StatusOr<int> GpuOf(const std::byte* memory) const;
  // Whether FlushWrites is effective on `gpu`.
  bool CanFlush(int gpu) const;
  // Makes completed NIC writes visible to kernels on the calling thread's GPU.
  absl::Status FlushWrites() const;
  // Like FlushWrites, for a thread that may have no context, such as NCCL's GIN and RMA threads.
  absl::Status FlushWritesTo(int gpu) const;

 private:
  struct Api;

  explicit Cuda(std::unique_ptr<const Api> api);

  absl::Status Check(const char* call, int result) const;
  int Attribute(int attribute, int gpu) const;
  bool IsCoherent(int gpu) const;
  int FirstActiveGpu() const;
  // Runs `work` in the calling thread's context, or else in the chosen GPU's primary context.
  absl::Status InContext(absl::FunctionRef<int()> choose_gpu,
                         absl::FunctionRef<absl::Status()> work) const;
  absl::Status WithProbeBufferInContext(absl::FunctionRef<void(const ProbeBuffer&)> probe) const;
  absl::StatusOr<FileDescriptor> ExportDmaBuf(std::span<std::byte> bytes, int gpu,
                                              unsigned flags) const;

  const std::unique_ptr<const Api> api_;
  int gpu_count_ = 0;
};

}  // namespace weft::fabric
