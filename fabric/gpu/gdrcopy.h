#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/lock.h"

namespace weft::fabric {

// GDRCopy, which maps GPU memory for the CPU without calling CUDA. The library is loaded with
// dlopen and never unloaded. Thread-safe.
class GdrCopy : NonMovable {
 public:
  // Must not outlive its GdrCopy.
  class Mapping : NonMovable {
   public:
    ~Mapping();

    // Applies `change` to the `width` bytes at GPU address `word`, and returns the old value.
    // Atomic with respect to other Update calls in this process, but not to kernels.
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
    void* cpu_address_ = nullptr;
  };

  // How the CPU maps GPU memory. The two differ only on a GPU that is coherent with the CPU.
  enum class MappingType { kDefault, kPcie };

  static absl::StatusOr<std::unique_ptr<GdrCopy>> Open(MappingType mapping_type);
  ~GdrCopy();

  absl::StatusOr<std::unique_ptr<Mapping>> Map(std::span<std::byte> gpu_memory);

 private:
  struct Api;

  GdrCopy(std::unique_ptr<const Api> api, void* driver, MappingType mapping_type);

  const std::unique_ptr<const Api> api_;
  void* const driver_;
  const MappingType mapping_type_;
  // Separate locks, because pinning is slow and must not block the progress thread's updates.
  Mutex pin_mutex_;
  Mutex update_mutex_;
};

}  // namespace weft::fabric
