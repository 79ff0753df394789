#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/file_descriptor.h"
#include "core/pinned.h"

namespace weft::fabric {

// The CUDA driver. It is opened at run time so that the plugin loads without one, and never closed.
// Thread-safe.
class Cuda : Pinned {
 public:
  // GPU memory that lives for the length of a trial.
  struct Sample {
    std::span<std::byte> bytes;
    int gpu;
    absl::StatusOr<FileDescriptor> dma_buf;
    // The GPU shares the CPU's memory coherently, as beside Grace. It is then reached over that
    // link or over PCIe, and nothing orders the two.
    bool coherent;
    // The same memory over PCIe, on such a GPU. Otherwise not valid.
    FileDescriptor pcie_dma_buf;
  };

  // Fails with NotFound if there is no driver or no GPU. Makes no context.
  static absl::StatusOr<std::unique_ptr<Cuda>> Open();
  ~Cuda();

  std::string DriverPath() const;
  // The newest CUDA that the driver serves, such as "12.8". Empty if it does not say.
  std::string DriverVersion() const;
  // The PCI addresses of the GPUs that this process may use, in sysfs's spelling.
  std::vector<std::string> VisibleGpus() const;
  // On the calling thread's GPU, if it has one. Freeing the sample waits for running kernels.
  absl::Status WithSample(absl::FunctionRef<void(const Sample&)> trial) const;

  // The rest wait for no kernel.
  absl::StatusOr<int> GpuOf(const std::byte* memory) const;
  // Whether FlushWrites has its effect on that GPU.
  bool CanFlush(int gpu) const;
  // Makes what NICs have written visible to kernels on the calling thread's GPU.
  absl::Status FlushWrites() const;
  // The same for a thread that may have no context, as those of NCCL's one-sided interfaces have
  // none.
  absl::Status FlushWritesTo(int gpu) const;

 private:
  struct Calls;

  explicit Cuda(std::unique_ptr<const Calls> calls);

  absl::Status Check(const char* call, int result) const;
  int Attribute(int attribute, int gpu) const;
  bool IsCoherent(int gpu) const;
  int LikeliestGpu() const;
  // Runs `work` in the calling thread's context, or else in the primary one of that GPU.
  absl::Status InContext(absl::FunctionRef<int()> choose_gpu,
                         absl::FunctionRef<absl::Status()> work) const;
  absl::Status WithSampleInContext(absl::FunctionRef<void(const Sample&)> trial) const;
  absl::StatusOr<FileDescriptor> Export(std::span<std::byte> bytes, int gpu, unsigned flags) const;

  const std::unique_ptr<const Calls> calls_;
  int gpus_ = 0;
};

}  // namespace weft::fabric
