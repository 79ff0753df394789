#pragma once

#include <cstdint>
#include <utility>

#include "core/ring_queue.h"
#include "protocols/onesided/op.h"

namespace weft::onesided {

// Holds back each strong signal until all earlier puts and atomics that use NIC RMA have landed, in
// whatever order they complete.
class SignalOrderQueue {
 public:
  bool empty() const { return entries_.empty(); }

  // Appends an operation in flight, or a signal that must wait. Does nothing if `op` is queued.
  void Push(Op& op) {
    if (op.order_index) return;
    op.order_index = first_index_ + entries_.size();
    entries_.Push({&op, false});
  }
  // Removes `op`, so that later signals no longer wait for it.
  void Complete(Op& op) {
    if (op.order_index) entries_[*op.order_index - first_index_] = {nullptr, false};
    op.order_index.reset();
  }
  // Queues a signal that is ready except for the entries before it.
  void Hold(Op& op) {
    Push(op);
    if (op.order_index) entries_[*op.order_index - first_index_].held = true;
  }

  // Makes the queued strong signals fail. Needed because a Flush may clear a put's failure while
  // signals that came after that put are still waiting.
  void MarkAllAfterFailure() {
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (Op* op = entries_[i].op) op->after_failure = true;
    }
  }

  // Returns the next signal that may be issued, or null. It blocks later signals until Complete.
  Op* ReleaseNext() {
    for (; !entries_.empty() && entries_.front().op == nullptr; ++first_index_) entries_.Pop();
    if (entries_.empty() || !std::exchange(entries_.front().held, false)) return nullptr;
    return entries_.front().op;
  }

 private:
  struct Entry {
    Op* op;
    bool held;
  };

  RingQueue<Entry> entries_;
  uint64_t first_index_ = 0;
};

}  // namespace weft::onesided
