#pragma once

#include <sys/mman.h>

#include "tests/soft_efa/verbs/context.h"

namespace weft::soft_efa::verbs {

// The memory of a queue, which the device maps too.
class SharedMemory : NonMovable {
 public:
  explicit SharedMemory(size_t bytes) : bytes_(bytes) {}
  ~SharedMemory() {
    if (start_ != MAP_FAILED) munmap(start_, bytes_);
  }

  // Maps the memory, and sends the command that creates the queue.
  Reply MapAndCreate(Context& context, Command command) {
    const FileDescriptor file(memfd_create("soft-efa", MFD_CLOEXEC));
    if (!file.valid() || ftruncate(file.get(), static_cast<off_t>(bytes_)) != 0) {
      return {.error = errno};
    }
    start_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (start_ == MAP_FAILED) return {.error = errno};
    command.memory_fd = file.get();
    return context.Call(command);
  }

  Doorbells* doorbells() const { return static_cast<Doorbells*>(start_); }

 private:
  const size_t bytes_;
  void* start_ = MAP_FAILED;
};

// Returns the doorbell as the plain pointer that libfabric's direct data path expects.
inline uint32_t* RawDoorbell(std::atomic<uint32_t>& doorbell) {
  return reinterpret_cast<uint32_t*>(&doorbell);
}

}  // namespace weft::soft_efa::verbs
