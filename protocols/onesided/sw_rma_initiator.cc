#include "protocols/onesided/sw_rma_initiator.h"

#include <algorithm>
#include <array>

#include "protocols/onesided/wire.h"

namespace weft::onesided {
namespace {

using control::RecordType;

WireRemoteAddr ToWire(const Op::RemoteAddr& addr) { return {addr.rkey.region, addr.address}; }

size_t ReplySizeOf(const Op& op) {
  return op.kind == Op::Kind::kGet || op.fetches ? op.local.bytes.size() : 0;
}

}  // namespace

size_t SwRmaInitiator::max_size() const {
  return std::min(kEagerLimit, records_.max_body_size() - 2 * sizeof(WireRemoteAddr));
}

void SwRmaInitiator::Post(Op& op, SendUrgency urgency) {
  outstanding_.Push(&op);
  const WireRemoteAddr wire_addr = ToWire(op.target);
  const Atomic& atomic = op.atomic;
  if (op.kind == Op::Kind::kAtomic) {
    const AtomicRequest request{wire_addr,   atomic.operand, atomic.expected,
                                atomic.kind, atomic.width,   op.fetches};
    records_.Send(RecordType::kAtomic, 0, BytesOf(request), {}, urgency);
  } else if (op.kind == Op::Kind::kGet) {
    records_.Send(RecordType::kGet, op.bytes().size(), BytesOf(wire_addr), {}, urgency);
  } else if (op.signal_word) {
    const std::array wire_addrs = {wire_addr, ToWire(*op.signal_word)};
    records_.Send(RecordType::kPutAndSignal, atomic.operand, BytesOf(wire_addrs), op.bytes(),
                  urgency);
  } else {
    records_.Send(RecordType::kPut, 0, BytesOf(wire_addr), op.bytes(), urgency);
  }
}

void SwRmaInitiator::OnReply(const control::Record& record) {
  const auto error = static_cast<AccessError>(record.conn_id);
  if (outstanding_.empty() ||
      record.body.size() !=
          (error == AccessError::kNone ? ReplySizeOf(*outstanding_.front()) : 0)) {
    return records_.FailPeer("a reply that matches no request");
  }
  ++completed_;
  Op& op = *outstanding_.Pop();
  op.failure = AccessErrorToStatus(error);
  WriteBytes(record.body, op.bytes().data());
  owner_.OnEmulatedDone(op);
}

void SwRmaInitiator::Fail(const absl::Status& reason) {
  while (!outstanding_.empty()) {
    Op& op = *outstanding_.Pop();
    op.failure = reason;
    owner_.OnEmulatedDone(op);
  }
}

void SwRmaInitiator::CompleteUpTo(uint32_t count) {
  for (; completed_ != count; ++completed_) {
    if (outstanding_.empty() || ReplySizeOf(*outstanding_.front()) != 0) {
      return records_.FailPeer("an acknowledgement that matches no request");
    }
    owner_.OnEmulatedDone(*outstanding_.Pop());
  }
}

}  // namespace weft::onesided
