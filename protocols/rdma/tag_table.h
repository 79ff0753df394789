#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/rdma/wire.h"

namespace weft::rdma {

// The state that is kept for a tag whose queue is idle.
struct TagCursor {
  MsgSeq next{};
  // How many messages, starting at `next`, an RTS already covers.
  uint16_t rts_covered = 0;
};

// A comm's queues, one per tag, in which messages match buffers in order. Most comms see one tag
// and a shared comm sees eight, but NCCL's bootstrap uses a tag per rank. So an idle queue is
// reused for another tag, and only its cursor is saved. Not thread-safe.
//
// A Queue has tag(), idle(), cursor() and Resume(tag, cursor).
template <typename Queue>
class TagTable {
 public:
  auto begin() const { return queues_.begin(); }
  auto end() const { return queues_.end(); }

  // A reference to an idle queue is valid only until the next call.
  Queue& QueueFor(int tag) {
    if (last_used_ == nullptr || last_used_->tag() != tag) [[unlikely]] {
      last_used_ = &FindOrCreate(tag);
    }
    return *last_used_;
  }

 private:
  static constexpr size_t kQueuesBeforeReuse = 8;

  [[gnu::noinline]] Queue& FindOrCreate(int tag) {
    const auto found = std::ranges::find(queues_, tag, &Queue::tag);
    if (found != queues_.end()) return **found;
    Queue& queue = AcquireQueue();
    const auto saved = saved_cursors_.extract(tag);
    queue.Resume(tag, saved.empty() ? TagCursor() : saved.mapped());
    return queue;
  }

  Queue& AcquireQueue() {
    const auto idle = std::ranges::find_if(queues_, &Queue::idle);
    if (queues_.size() < kQueuesBeforeReuse || idle == queues_.end()) {
      return *queues_.emplace_back(std::make_unique<Queue>());
    }
    saved_cursors_.emplace((*idle)->tag(), (*idle)->cursor());
    return **idle;
  }

  Queue* last_used_ = nullptr;
  std::vector<std::unique_ptr<Queue>> queues_;
  absl::flat_hash_map<int, TagCursor> saved_cursors_;
};

}  // namespace weft::rdma
