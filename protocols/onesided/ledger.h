#pragma once

#include <cstdint>
#include <utility>

#include "core/fifo.h"
#include "protocols/onesided/op.h"

namespace weft::onesided {

// Holds back each strong signal until all earlier puts and atomics that use NIC RMA have landed, in
// whatever order they complete.
class Ledger {
 public:
  bool empty() const { return entries_.empty(); }

  // Appends an operation in flight, or a signal that must wait. Does nothing if `op` is queued.
  void Enter(Op& op) {
    if (op.entry) return;
    op.entry = first_ + entries_.size();
    entries_.Push({&op, false});
  }
  // Removes `op`, so that later signals no longer wait for it.
  void Strike(Op& op) {
    if (op.entry) entries_[*op.entry - first_] = {nullptr, false};
    op.entry.reset();
  }
  // Queues a signal that is ready except for the entries before it.
  void Hold(Op& op) {
    Enter(op);
    if (op.entry) entries_[*op.entry - first_].held = true;
  }

  // Makes the queued strong signals fail. Needed because a Flush may clear a put's failure while
  // signals that came after that put are still waiting.
  void WithholdAll() {
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (Op* op = entries_[i].op) op->withheld = true;
    }
  }

  // Returns the next signal that may be issued, or null. It blocks later signals until Complete.
  Op* Release() {
    for (; !entries_.empty() && entries_.front().op == nullptr; ++first_) entries_.Pop();
    if (entries_.empty() || !std::exchange(entries_.front().held, false)) return nullptr;
    return entries_.front().op;
  }

 private:
  struct Entry {
    Op* op;
    bool held;
  };

  Fifo<Entry> entries_;
  uint64_t first_ = 0;
};

}  // namespace weft::onesided
