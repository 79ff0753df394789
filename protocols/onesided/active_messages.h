#pragma once

#include <vector>

#include "core/ring_queue.h"
#include "protocols/onesided/completion_batch.h"
#include "protocols/onesided/record_writer.h"
#include "protocols/onesided/wire.h"

namespace weft::onesided {

// Active messages to and from one peer. They are sent as records, so each arrives exactly once even
// if a rail fails. Credits bound the memory that they take at a receiver that does not poll.
class ActiveMessages : NonMovable {
 public:
  // A message that is waiting for credit.
  struct PendingAm {
    Tag tag;
    std::span<const std::byte> head;
    std::span<const std::byte> tail;
    CompletionBatch::Completion completion;
    Instant since;
  };

  explicit ActiveMessages(RecordWriter& records) : records_(records) {}

  // Copies `head` and `tail` into records. Returns false if the message would have to wait.
  bool TrySend(Tag tag, std::span<const std::byte> head, std::span<const std::byte> tail,
               SendUrgency urgency) {
    const size_t size = head.size() + tail.size();
    if (CreditCostOf(size) > credit_ || !waiting_.empty()) return false;
    Transmit(tag, head, tail, urgency);
    return true;
  }
  void Queue(PendingAm am) { waiting_.Push(std::move(am)); }
  size_t waiting() const { return waiting_.size(); }
  void NoteBusy() { was_busy_ = true; }
  // Counts the waiting messages, plus one if a send has returned kBusy since the last call.
  telemetry::Backlog CollectBacklog(Instant now);

  void OnConnected(CompletionBatch& batch) { AddCredit(kAmCreditBytes, batch); }
  void OnCredit(const control::Record& record, CompletionBatch& batch);
  void Fail(const absl::Status& reason, CompletionBatch& batch);

  void OnMessage(const control::Record& record, Peer* from, CompletionBatch& batch);
  bool has_messages_in_batch() const { return credit_in_batch_ != 0; }
  // Progress has taken the batch, so the credit of its messages can be returned.
  void OnBatchTaken();

 private:
  void Transmit(Tag tag, std::span<const std::byte> head, std::span<const std::byte> tail,
                SendUrgency urgency);
  void AddCredit(size_t bytes, CompletionBatch& batch);

  RecordWriter& records_;
  size_t credit_ = 0;
  RingQueue<PendingAm> waiting_;
  bool was_busy_ = false;
  // Zero unless every CollectBacklog since the last sent message has found `was_busy_` set.
  Instant busy_since_;

  // Credit that the peer has spent on messages: those still in the batch, and those already taken.
  size_t credit_in_batch_ = 0;
  size_t credit_to_return_ = 0;
  // Reassembles a message that spans several records.
  std::vector<std::byte> partial_;
};

}  // namespace weft::onesided
