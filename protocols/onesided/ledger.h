#pragma once

#include <cstdint>
#include <utility>

#include "core/fifo.h"
#include "protocols/onesided/op.h"

namespace weft::onesided {

// Holds strong signals back until the puts and atomics that NICs carry out before them have landed,
// in whatever order those do.
class Ledger {
 public:
  bool empty() const { return entries_.empty(); }

  // An operation that is under way, or a signal that has to wait. It keeps a place that it has.
  void Enter(Op& op) {
    if (op.entry) return;
    op.entry = first_ + entries_.size();
    entries_.Push({&op, false});
  }
  // Nothing waits for it any more.
  void Strike(Op& op) {
    if (op.entry) entries_[*op.entry - first_] = {nullptr, false};
    op.entry.reset();
  }
  // A signal that waits only for those before it.
  void Hold(Op& op) {
    Enter(op);
    if (op.entry) entries_[*op.entry - first_].held = true;
  }

  // For a put that has failed. Its flush may return while signals that came after it still wait.
  void WithholdAll() {
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (Op* op = entries_[i].op) op->withheld = true;
    }
  }

  // The next signal that may go, or null. It stays in the way of later ones until it is struck.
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
