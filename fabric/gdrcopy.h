#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/lock.h"

namespace weft::fabric {

// GDRCopy, which maps GPU memory for the CPU and calls no CUDA. It is opened at run time, and its
// library is never closed. Thread-safe.
class GdrCopy : Pinned {
 public:
  // Must not outlive its GdrCopy.
  class Mapping : Pinned {
   public:
    ~Mapping();

    // Replaces the `width` bytes at `word`, a GPU's address, and gives their old value. Atomic
    // among this process's updates, but not against a kernel's.
    uint64_t Update(const std::byte* word, size_t width,
                    absl::FunctionRef<uint64_t(uint64_t)> change) const;

   private:
    friend GdrCopy;
    Mapping(GdrCopy& owner, unsigned long pin, uintptr_t start, size_t size)
        : owner_(owner), pin_(pin), start_(start), size_(size) {}

    GdrCopy& owner_;
    const unsigned long pin_;
    const uintptr_t start_;
    const size_t size_;
    void* window_ = nullptr;
  };

  // How the CPU reaches a GPU. The two differ only on one that is coherent with it.
  enum class Path { kDefault, kPcie };

  static absl::StatusOr<std::unique_ptr<GdrCopy>> Open(Path path);
  ~GdrCopy();

  absl::StatusOr<std::unique_ptr<Mapping>> Map(std::span<std::byte> on_gpu);

 private:
  struct Calls;

  GdrCopy(std::unique_ptr<const Calls> calls, void* driver, Path path);

  const std::unique_ptr<const Calls> calls_;
  void* const driver_;
  const Path path_;
  // Apart, as pinning is slow and the keeper makes updates.
  Mutex pin_mutex_;
  Mutex update_mutex_;
};

}  // namespace weft::fabric
