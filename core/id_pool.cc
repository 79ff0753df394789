#include "core/id_pool.h"

#include "core/random.h"

namespace weft {

IdPool::IdPool(size_t bits)
    : mask_(bits >= 64 ? UINT64_MAX : (uint64_t{1} << bits) - 1), next_(RandomU64()) {}

std::optional<IdPool::Lease> IdPool::Acquire() {
  uint64_t id = 0;
  {
    LockGuard guard(mutex_);
    if (leased_.size() > mask_) return std::nullopt;
    do {
      id = (mask_ >= UINT32_MAX ? RandomU64() : next_++) & mask_;
    } while (!leased_.insert(id).second);
  }
  return Lease(*this, id);
}

void IdPool::Release(uint64_t id) {
  LockGuard guard(mutex_);
  leased_.erase(id);
}

}  // namespace weft
