#pragma once

#include "core/fifo.h"
#include "protocols/onesided/line.h"
#include "protocols/onesided/op.h"

namespace weft::onesided {

// Operations that one peer's CPU applies. They travel as records, so each is applied once and in
// order, whatever happens to a rail.
class Requester : Pinned {
 public:
  Requester(Line& line, OpOwner& owner) : line_(line), owner_(owner) {}

  // The largest put or get that it takes.
  size_t largest() const;
  void Ask(Op& op, Haste haste);

  // For the count that each of the peer's records has.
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
