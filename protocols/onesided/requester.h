#pragma once

#include "core/fifo.h"
#include "protocols/onesided/line.h"
#include "protocols/onesided/op.h"

namespace weft::onesided {

// Sends emulated operations, which one peer's CPU applies. They are sent as records, so each is
// applied exactly once and in order, even if a rail fails.
class Requester : Pinned {
 public:
  Requester(Line& line, OpOwner& owner) : line_(line), owner_(owner) {}

  // The largest put or get that can be emulated.
  size_t largest() const;
  void Ask(Op& op, Haste haste);

  // Handles the count of served requests, which every record from the peer carries.
  void OnServed(uint32_t count) {
    if (count != answered_) AnswerUpTo(count);
  }
  void OnResult(const link::Record& record);
  void Fail(const absl::Status& reason);

 private:
  void AnswerUpTo(uint32_t count);

  Line& line_;
  OpOwner& owner_;
  Fifo<Op*> asked_;
  uint32_t answered_ = 0;
};

}  // namespace weft::onesided
