#pragma once

#include "core/ring_queue.h"
#include "protocols/onesided/op.h"
#include "protocols/onesided/record_writer.h"

namespace weft::onesided {

// Sends emulated operations, which one peer's CPU applies. They are sent as records, so each is
// applied exactly once and in order, even if a rail fails.
class SwRmaInitiator : NonMovable {
 public:
  SwRmaInitiator(RecordWriter& records, OpOwner& owner) : records_(records), owner_(owner) {}

  // The largest put or get that can be emulated.
  size_t max_size() const;
  void Post(Op& op, SendUrgency urgency);

  // Handles the count of served requests, which every record from the peer carries.
  void OnAck(uint32_t count) {
    if (count != completed_) CompleteUpTo(count);
  }
  void OnReply(const control::Record& record);
  void Fail(const absl::Status& reason);

 private:
  void CompleteUpTo(uint32_t count);

  RecordWriter& records_;
  OpOwner& owner_;
  RingQueue<Op*> outstanding_;
  uint32_t completed_ = 0;
};

}  // namespace weft::onesided
