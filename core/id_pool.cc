#include "core/id_pool.h"

namespace weft {

IdPool::IdPool(size_t bits, uint32_t first)
    : mask_(bits >= 32 ? UINT32_MAX : (uint32_t{1} << bits) - 1), next_(first) {}

std::optional<IdPool::Lease> IdPool::Take() {
  uint32_t id = 0;
  {
    Guard guard(mutex_);
    if (leased_.size() > mask_) return std::nullopt;
    do {
      id = next_++ & mask_;
    } while (!leased_.insert(id).second);
  }
  return Lease(*this, id);
}

void IdPool::Return(uint32_t id) {
  Guard guard(mutex_);
  leased_.erase(id);
}

}  // namespace weft
