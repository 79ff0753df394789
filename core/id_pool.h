#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "core/lock.h"

namespace weft {

// Hands out numbers below 2^bits in a cycle, so that a returned one is reused as late as possible
// and a stale copy of it names nothing. Thread-safe. Must outlive its leases.
class IdPool : Pinned {
 public:
  class Lease {
   public:
    Lease(Lease&& other) noexcept : pool_(std::exchange(other.pool_, nullptr)), id_(other.id_) {}
    Lease& operator=(Lease&&) = delete;
    ~Lease() {
      if (pool_ != nullptr) pool_->Return(id_);
    }

    uint32_t id() const { return id_; }

   private:
    friend IdPool;
    Lease(IdPool& pool, uint32_t id) : pool_(&pool), id_(id) {}

    IdPool* pool_;
    uint32_t id_;
  };

  // Widths above 32 bits count as 32.
  explicit IdPool(size_t bits, uint32_t first = 0);

  // Nothing when every number is out.
  std::optional<Lease> Take();

 private:
  void Return(uint32_t id);

  const uint32_t mask_;
  Mutex mutex_;
  uint32_t next_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<uint32_t> leased_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft
