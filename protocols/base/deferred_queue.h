#pragma once

#include <cstddef>
#include <utility>

#include "core/non_movable.h"
#include "core/ring_queue.h"

namespace weft {

// Objects with work deferred until after the next poll: retries, reports and cleanup. Deferring
// keeps completion handlers from re-entering the provider, and a poll from visiting idle objects.
// Not thread-safe.
template <typename Entry>
class DeferredQueue : NonMovable {
 public:
  // `deferred_count` is shared by all of a worker's queues, so that a poll checks only one word.
  explicit DeferredQueue(size_t& deferred_count) : deferred_count_(deferred_count) {}

  [[gnu::noinline]] void Add(Entry entry) {
    entries_.Push(std::move(entry));
    ++deferred_count_;
  }

  // Pops each entry and calls `visit` on it, in order. Entries added meanwhile wait for the next
  // call.
  template <typename Visitor>
  void RunAll(Visitor visit) {
    for (size_t left = entries_.size(); left != 0; --left) {
      --deferred_count_;
      visit(entries_.Pop());
    }
  }

 private:
  size_t& deferred_count_;
  RingQueue<Entry> entries_;
};

}  // namespace weft
