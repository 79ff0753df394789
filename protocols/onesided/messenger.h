#pragma once

#include <vector>

#include "core/fifo.h"
#include "protocols/onesided/line.h"
#include "protocols/onesided/mailbag.h"
#include "protocols/onesided/wire.h"

namespace weft::onesided {

// Active messages to and from one peer. They travel as records, so each arrives once whatever
// happens to a rail; and on credit, so a receiver that is busy elsewhere holds only so many.
class Messenger : Pinned {
 public:
  // A message that has to wait.
  struct Parcel {
    Tag tag;
    std::span<const std::byte> head;
    std::span<const std::byte> tail;
    Mailbag::Notice notice;
    Instant since;
  };

  explicit Messenger(Line& line) : line_(line) {}

  // Copies `head` and then `tail` out, unless the message would have to wait.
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
  // Those that wait; and a send that has been refused since the last survey, if any has.
  telemetry::Backlog Survey(Instant now);

  void OnConnected(Mailbag& mail) { AddCredit(kMessageCredit, mail); }
  void OnCredit(const link::Record& record, Mailbag& mail);
  void Fail(const absl::Status& reason, Mailbag& mail);

  void OnMessage(const link::Record& record, Peer* from, Mailbag& mail);
  bool has_uncollected() const { return uncollected_ != 0; }
  // Progress has taken the mail.
  void OnCollected();

 private:
  void Transmit(Tag tag, std::span<const std::byte> head, std::span<const std::byte> tail,
                Haste haste);
  void AddCredit(size_t bytes, Mailbag& mail);

  Line& line_;
  size_t credit_ = 0;
  Fifo<Parcel> waiting_;
  bool refused_ = false;
  // Zero unless every survey since the last message has found a refusal.
  Instant refused_since_;

  // The credit that the peer has spent: on what is in the mail, and on what has left it.
  size_t uncollected_ = 0;
  size_t owed_ = 0;
  // The start of a message that takes several records.
  std::vector<std::byte> partial_;
};

}  // namespace weft::onesided
