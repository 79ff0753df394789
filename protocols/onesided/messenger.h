#pragma once

#include <vector>

#include "core/fifo.h"
#include "protocols/onesided/line.h"
#include "protocols/onesided/mailbag.h"
#include "protocols/onesided/wire.h"

namespace weft::onesided {

// Active messages to and from one peer. They are sent as records, so each arrives exactly once even
// if a rail fails. Credits bound the memory that they take at a receiver that does not poll.
class Messenger : Pinned {
 public:
  // A message that is waiting for credit.
  struct Parcel {
    Tag tag;
    std::span<const std::byte> head;
    std::span<const std::byte> tail;
    Mailbag::Notice notice;
    Instant since;
  };

  explicit Messenger(Line& line) : line_(line) {}

  // Copies `head` and `tail` into records. Returns false if the message would have to wait.
  bool TrySend(Tag tag, std::span<const std::byte> head, std::span<const std::byte> tail,
               Haste haste) {
    const size_t size = head.size() + tail.size();
    if (CostOf(size) > credit_ || !waiting_.empty()) return false;
    Transmit(tag, head, tail, haste);
    return true;
  }
  void Queue(Parcel parcel) { waiting_.Push(std::move(parcel)); }
  size_t waiting() const { return waiting_.size(); }
  void NoteRefusal() { refused_ = true; }
  // Counts the waiting messages, plus one if a send has returned kBusy since the last call.
  telemetry::Backlog Survey(Instant now);

  void OnConnected(Mailbag& mail) { AddCredit(kMessageCredit, mail); }
  void OnCredit(const link::Record& record, Mailbag& mail);
  void Fail(const absl::Status& reason, Mailbag& mail);

  void OnMessage(const link::Record& record, Peer* from, Mailbag& mail);
  bool has_uncollected() const { return uncollected_ != 0; }
  // Progress has taken the batch, so the credit of its messages can be returned.
  void OnCollected();

 private:
  void Transmit(Tag tag, std::span<const std::byte> head, std::span<const std::byte> tail,
                Haste haste);
  void AddCredit(size_t bytes, Mailbag& mail);

  Line& line_;
  size_t credit_ = 0;
  Fifo<Parcel> waiting_;
  bool refused_ = false;
  // Zero unless every CollectBacklog since the last sent message has found `was_busy_` set.
  Instant refused_since_;

  // Credit that the peer has spent on messages: those still in the batch, and those already taken.
  size_t uncollected_ = 0;
  size_t owed_ = 0;
  // Reassembles a message that spans several records.
  std::vector<std::byte> partial_;
};

}  // namespace weft::onesided
