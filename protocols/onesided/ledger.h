#pragma once

#include <cstdint>

#include "core/fifo.h"
#include "protocols/onesided/op.h"

namespace weft::onesided {

// Holds strong signals back until the puts before them have landed, in whatever order those do.
class Ledger {
 public:
  bool empty() const { return entries_.empty(); }

  // A put that is under way, or a signal that has to wait.
  void Enter(Op& op) {
    op.entry = first_ + entries_.size();
    entries_.Push({&op, false});
  }
  // Nothing waits for it any more.
  void Strike(const Op& op) { entries_[op.entry - first_] = {nullptr, true}; }
  // It waits only for those before it.
  void MarkReady(const Op& op) { entries_[op.entry - first_].ready = true; }

  // For a put that has failed. Its flush may return while signals that came after it still wait.
  void WithholdAll() {
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (Op* op = entries_[i].op) op->withheld = true;
    }
  }

  // The next signal that may go, or null.
  Op* Release() {
    while (!entries_.empty() && entries_.front().ready) {
      ++first_;
      if (Op* signal = entries_.Pop().op) return signal;
    }
    return nullptr;
  }

 private:
  struct Entry {
    Op* op;
    bool ready;
  };

  Fifo<Entry> entries_;
  uint64_t first_ = 0;
};

}  // namespace weft::onesided
