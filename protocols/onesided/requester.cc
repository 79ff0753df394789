#include "protocols/onesided/requester.h"

#include <algorithm>
#include <array>

#include "protocols/onesided/wire.h"

namespace weft::onesided {
namespace {

using link::RecordType;

Spot SpotOf(const Op::Place& place) { return {place.key.region, place.address}; }

size_t ResultSizeOf(const Op& op) {
  return op.kind == Op::Kind::kGet || op.fetches ? op.local.bytes.size() : 0;
}

}  // namespace

size_t Requester::largest() const {
  return std::min(kEagerLimit, line_.largest_body() - 2 * sizeof(Spot));
}

void Requester::Ask(Op& op, Haste haste) {
  asked_.Push(&op);
  const Spot spot = SpotOf(op.target);
  const Atomic& atomic = op.atomic;
  if (op.kind == Op::Kind::kAtomic) {
    const AtomicRequest request{spot,        atomic.operand, atomic.expected,
                                atomic.kind, atomic.width,   op.fetches};
    line_.Send(RecordType::kAtomic, 0, BytesOf(request), {}, haste);
  } else if (op.kind == Op::Kind::kGet) {
    line_.Send(RecordType::kGet, op.bytes().size(), BytesOf(spot), {}, haste);
  } else if (op.signal_word) {
    const std::array spots = {spot, SpotOf(*op.signal_word)};
    line_.Send(RecordType::kPutAndSignal, atomic.operand, BytesOf(spots), op.bytes(), haste);
  } else {
    line_.Send(RecordType::kPut, 0, BytesOf(spot), op.bytes(), haste);
  }
}

void Requester::OnResult(const link::Record& record) {
  const auto refusal = static_cast<Refusal>(record.token);
  if (asked_.empty() ||
      record.body.size() != (refusal == Refusal::kNone ? ResultSizeOf(*asked_.front()) : 0)) {
    return line_.Condemn("a result that fits no request");
  }
  ++answered_;
  Op& op = *asked_.Pop();
  op.failure = Explain(refusal);
  Emit(record.body, op.bytes().data());
  owner_.OnAnswered(op);
}

void Requester::Fail(const absl::Status& reason) {
  while (!asked_.empty()) {
    Op& op = *asked_.Pop();
    op.failure = reason;
    owner_.OnAnswered(op);
  }
}

void Requester::AnswerUpTo(uint32_t count) {
  for (; answered_ != count; ++answered_) {
    if (asked_.empty() || ResultSizeOf(*asked_.front()) != 0) {
      return line_.Condemn("a count that fits no request");
    }
    owner_.OnAnswered(*asked_.Pop());
  }
}

}  // namespace weft::onesided
