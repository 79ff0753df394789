#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/rdma/wire.h"

namespace weft::rdma {

// All that must be remembered of a lane that is idle.
struct Bookmark {
  Ordinal next{};
  // How many messages from `next` on a Want covers.
  uint16_t wanted = 0;
};

// A comm's lanes: one for each tag, in which that tag's messages meet its buffers in order. Most
// comms see one tag and a shared one sees eight, but NCCL's bootstrap has one for each rank; so an
// idle lane shrinks to a bookmark when another tag needs its place. Not thread-safe.
//
// A Lane has tag(), idle(), bookmark() and Resume(tag, bookmark).
template <typename Lane>
class Lanes {
 public:
  auto begin() const { return lanes_.begin(); }
  auto end() const { return lanes_.end(); }

  // An idle lane is valid only until the next call.
  Lane& For(int tag) {
    if (latest_ == nullptr || latest_->tag() != tag) [[unlikely]] {
      latest_ = &FindOrOpen(tag);
    }
    return *latest_;
  }

 private:
  static constexpr size_t kKeptWhileIdle = 8;

  [[gnu::noinline]] Lane& FindOrOpen(int tag) {
    const auto found = std::ranges::find(lanes_, tag, &Lane::tag);
    if (found != lanes_.end()) return **found;
    Lane& lane = Vacancy();
    const auto parked = parked_.extract(tag);
    lane.Resume(tag, parked.empty() ? Bookmark() : parked.mapped());
    return lane;
  }

  Lane& Vacancy() {
    const auto idle = std::ranges::find_if(lanes_, &Lane::idle);
    if (lanes_.size() < kKeptWhileIdle || idle == lanes_.end()) {
      return *lanes_.emplace_back(std::make_unique<Lane>());
    }
    parked_.emplace((*idle)->tag(), (*idle)->bookmark());
    return **idle;
  }

  Lane* latest_ = nullptr;
  std::vector<std::unique_ptr<Lane>> lanes_;
  absl::flat_hash_map<int, Bookmark> parked_;
};

}  // namespace weft::rdma
