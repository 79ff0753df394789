#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/rdma/wire.h"

namespace weft::rdma {

// The state that is kept for a tag whose queue is idle.
struct Bookmark {
  Ordinal next{};
  // How many messages, starting at `next`, an RTS already covers.
  uint16_t wanted = 0;
};

// A comm's queues, one per tag, in which messages match buffers in order. Most comms see one tag
// and a shared comm sees eight, but NCCL's bootstrap uses a tag per rank. So an idle queue is
// reused for another tag, and only its cursor is saved. Not thread-safe.
//
// A Queue has tag(), idle(), cursor() and Resume(tag, cursor).
template <typename Lane>
class Lanes {
 public:
  auto begin() const { return lanes_.begin(); }
  auto end() const { return lanes_.end(); }

  // A reference to an idle queue is valid only until the next call.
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
