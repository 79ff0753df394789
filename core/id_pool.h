#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "core/lock.h"

namespace weft {

// Allocates ids below 2^bits such that a stale id is unlikely to match a live one. Ids of 32 bits
// or more are random and unguessable. Narrower ids would repeat too soon if random, so they are
// sequential from a random start. Thread-safe. Must outlive its leases.
class IdPool : NonMovable {
 public:
  class Lease {
   public:
    Lease(Lease&& other) noexcept : pool_(std::exchange(other.pool_, nullptr)), id_(other.id_) {}
    Lease& operator=(Lease&&) = delete;
    ~Lease() {
      if (pool_ != nullptr) pool_->Release(id_);
    }

    uint64_t id() const { return id_; }

   private:
    friend IdPool;
    Lease(IdPool& pool, uint64_t id) : pool_(&pool), id_(id) {}

    IdPool* pool_;
    uint64_t id_;
  };

  // Widths above 64 bits count as 64.
  explicit IdPool(size_t bits);

  // Returns nullopt if every id is in use.
  std::optional<Lease> Acquire();

 private:
  void Release(uint64_t id);

  const uint64_t mask_;
  Mutex mutex_;
  uint64_t next_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<uint64_t> leased_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft
