#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

// How tests and the simulated provider reach behind the stand-in CUDA driver. The CPU faults on its
// device memory; each allocation has a twin address that stands for the GPU's own view.

namespace weft::cuda {

// Every allocation starts at a multiple of this.
inline constexpr size_t kGpuPage = size_t{64} << 10;

struct Setup {
  // One for each GPU, as CUDA spells it.
  std::vector<std::string> pci_addresses = {"0000:B1:00.0", "0000:B2:00.0"};
  bool exports_dma_bufs = true;
  bool can_flush = true;
  // The call of this name fails, be it CUDA's or GDRCopy's.
  std::string failing_call;
};

// Thread-safe.
class Control {
 public:
  // Also forgets the calls and the unflushed writes.
  virtual void Reset(const Setup& setup) = 0;

  // Zeroed whole pages, at addresses that the CPU must not touch.
  virtual std::span<std::byte> Allocate(size_t size, int gpu) = 0;
  virtual void Free(std::byte* start) = 0;
  // Where the CPU can reach the bytes. Any others are given back as they are.
  virtual std::span<std::byte> TwinOf(std::span<std::byte> bytes) = 0;
  // Nothing unless one allocation holds them all.
  virtual std::optional<int> GpuOf(std::span<const std::byte> bytes) = 0;
  // A new descriptor for the whole allocation that holds the byte.
  virtual int Export(const std::byte* byte) = 0;
  // The same, for the part of it that starts at the byte.
  virtual int ExportFrom(std::byte* byte) = 0;
  // Null unless the descriptor is an open one of those.
  virtual std::byte* StartOfDmaBuf(int descriptor) = 0;

  // What a NIC writes counts as unseen by kernels until it reads from that GPU, or CUDA flushes.
  virtual void NoteWrite(int nic, std::span<const std::byte> bytes) = 0;
  virtual void NoteRead(int nic, std::span<const std::byte> bytes) = 0;
  virtual bool HasUnflushedWrites(std::span<const std::byte> bytes) = 0;

  // For a provider that would call CUDA here.
  virtual void NoteCall(const char* name) = 0;
  virtual bool ShouldFail(const char* call) = 0;
  // Their names, since the last look. A call from the keeper thread ends the process.
  virtual std::vector<std::string> TakeCalls() = 0;
  // Allocations, and contexts that have been retained.
  virtual size_t OpenObjects() = 0;

 protected:
  ~Control() = default;
};

// Loads the stand-in. From then on it is what this process knows as libcuda.so.1.
Control& Driver();
// Null if that has not happened.
Control* DriverIfLoaded();
// Loads the stand-in for GDRCopy, libgdrapi.so.2, which maps that driver's memory.
void LoadGdrCopy();

}  // namespace weft::cuda
