#pragma once

#include <map>
#include <mutex>
#include <set>
#include <tuple>

#include "core/file_descriptor.h"
#include "tests/cuda/control.h"

namespace weft::cuda {

// The state of the fake CUDA driver.
class Gpus final : public Control {
 public:
  // Never destroyed: threads may still run at exit.
  static Gpus& Get();

  void Reset(const Setup& setup) override;
  std::span<std::byte> Allocate(size_t size, int gpu) override;
  void Free(std::byte* start) override;
  std::span<std::byte> TwinOf(std::span<std::byte> bytes) override;
  std::optional<int> GpuOf(std::span<const std::byte> bytes) override;
  int Export(const std::byte* byte) override;
  int ExportFrom(std::byte* byte) override;
  std::byte* StartOfDmaBuf(int descriptor) override;
  void NoteWrite(int nic, std::span<const std::byte> bytes) override;
  void NoteRead(int nic, std::span<const std::byte> bytes) override;
  bool HasUnflushedWrites(std::span<const std::byte> bytes) override;
  void NoteCall(const char* name) override;
  bool ShouldFail(const char* call) override { return setup().failing_call == call; }
  std::vector<std::string> TakeCalls() override;
  size_t OpenObjects() override;

  Setup setup();
  void FlushAll();
  // Returns the new retain count of the GPU's primary context.
  int Retain(int gpu, int change);

 private:
  struct Allocation {
    std::span<std::byte> bytes;
    std::byte* twin;
    int gpu;
    FileDescriptor file;
    // Each write's NIC, first address and last address.
    std::set<std::tuple<int, const std::byte*, const std::byte*>> unflushed;
    // The file that represents each partial dma-buf export, by start address.
    std::map<std::byte*, FileDescriptor> parts;
  };

  Allocation* Holding(std::span<const std::byte> bytes);

  std::mutex mutex_;
  Setup setup_;
  std::map<const std::byte*, Allocation> allocations_;
  std::map<int, int> retained_;
  std::vector<std::string> calls_;
};

}  // namespace weft::cuda
