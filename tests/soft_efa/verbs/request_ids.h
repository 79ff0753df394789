#pragma once

#include <cstdint>
#include <mutex>
#include <numeric>
#include <vector>

namespace weft::soft_efa::verbs {

// Maps a 64-bit wr_id to the 16-bit id that the device echoes in a CQE. That id has a slot of this
// table in its low bits, and the queue pair's generation above them.
class RequestIds {
 public:
  // `slots` is a power of two.
  RequestIds(uint32_t slots, uint32_t usable, uint16_t generation)
      : ids_(slots),
        free_(usable),
        mask_(slots - 1),
        generation_bits_(generation * slots & UINT16_MAX) {
    std::iota(free_.begin(), free_.end(), 0);
  }

  // Guards full, Take and Return, and the work queue that the ids belong to.
  std::mutex& mutex() { return mutex_; }
  bool full() const { return free_.empty(); }
  uint16_t Take(uint64_t id) {
    const uint32_t slot = free_.back();
    free_.pop_back();
    ids_[slot] = id;
    return static_cast<uint16_t>(generation_bits_ | slot);
  }
  void Return(uint16_t short_id) { free_.push_back(short_id & mask_); }

  // False for a request of an earlier queue pair with the same number.
  bool IsCurrentGeneration(uint16_t short_id) const {
    return (short_id & ~mask_) == generation_bits_;
  }
  uint64_t WrIdOf(uint16_t short_id) const { return ids_[short_id & mask_]; }

 private:
  std::mutex mutex_;
  std::vector<uint64_t> ids_;
  std::vector<uint32_t> free_;
  const uint32_t mask_;
  const uint32_t generation_bits_;
};

}  // namespace weft::soft_efa::verbs
