#include "core/id_pool.h"

#include "core/random.h"

namespace weft {

IdPool::IdPool(size_t bits)
    : mask_(bits >= 64 ? UINT64_MAX : (uint64_t{1} << bits) - 1), next_(RandomWord()) {}

std::optional<IdPool::Lease> IdPool::Take() {
  uint64_t id = 0;
  {
    Guard guard(mutex_);
    if (leased_.size() > mask_) return std::nullopt;
    do {
      id = (mask_ >= UINT32_MAX ? RandomWord() : next_++) & mask_;
    } while (!leased_.insert(id).second);
  }
  return Lease(*this, id);
}

void IdPool::Return(uint64_t id) {
  Guard guard(mutex_);
  leased_.erase(id);
}

}  // namespace weft
