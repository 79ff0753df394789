#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <optional>
#include <span>

#include "core/file_descriptor.h"
#include "core/lock.h"
#include "core/pinned.h"
#include "tests/cuda/control.h"

namespace weft::nccl_rig {

// The memory that CUDA's runtime hands out. Thread-safe.
//
// With the stand-in driver, GPU memory is the driver's, on which the CPU faults. Without it, GPU
// memory is host memory that other processes can map. Then freed addresses are never used again,
// so that touching them faults.
class Memory : Pinned {
 public:
  struct Block {
    std::span<std::byte> bytes;
    // None for pinned host memory.
    std::optional<int> gpu;
    // Where it lies in `file_`, if it does.
    std::optional<off_t> offset;
  };
  // What CUDA's IPC handle holds.
  struct Shared {
    pid_t process;
    int file;
    off_t offset;
    size_t size;
  };

  explicit Memory(cuda::Control* driver);

  // Zeroed. Null if there is none left.
  std::byte* Allocate(size_t size, std::optional<int> gpu);
  // Also for what has been imported. False if no block starts there.
  bool Free(void* start);
  std::optional<Block> Find(const void* address);

  // Nothing unless the address is in GPU memory. The driver's cannot be imported.
  std::optional<Shared> Export(const void* address);
  // Null on failure.
  std::byte* Import(const Shared& shared, int gpu);

  // Where the GPU's side reaches what is at an address.
  std::byte* View(const void* address);
  // The same, for bytes that a NIC may have written.
  std::byte* ViewReceived(std::span<const std::byte> bytes);
  // How many of those were read before a flush. A real GPU could have seen old data there.
  size_t unflushed_reads() const { return unflushed_reads_; }

 private:
  std::byte* Keep(void* mapping, size_t size, std::optional<int> gpu, std::optional<off_t> offset);

  cuda::Control* const driver_;
  const FileDescriptor file_;
  std::atomic<off_t> file_used_ = 0;
  std::atomic<size_t> unflushed_reads_ = 0;

  Mutex mutex_;
  std::map<const void*, Block> blocks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::nccl_rig
