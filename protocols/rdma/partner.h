#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "protocols/credits.h"
#include "protocols/rdma/workspace.h"

namespace weft::rdma {

class Receiver;
class Sender;

// State shared by all comms with one peer: credits in both directions, the rendezvous writer, and
// the records to piggyback on the next packet. Not thread-safe.
class Partner : Pinned, public std::enable_shared_from_this<Partner> {
 public:
  Partner(Workspace& workspace, link::Peer& peer)
      : workspace_(workspace), peer_(peer.shared_from_this()), writer_(workspace.writing, peer) {}

  const std::shared_ptr<link::Peer>& peer() const { return peer_; }

  // The first message after a poll is sent at once, and so is the first CTS. Later ones share a
  // packet, which is sent at the next poll or when one of its sends is tested.
  // SendNowIfFirstMessage returns whether the message was the first.
  bool may_hurry_message() const { return poll_of_last_message_ != workspace_.facilities.polls; }
  void NoteMessageHurried() { poll_of_last_message_ = workspace_.facilities.polls; }
  bool HurryMessage() { return HurryOnce(poll_of_last_message_); }
  void HurryAdverts() { HurryOnce(poll_of_last_advert_); }

  // Send side. The peer's first connection sets the number of credits.
  void Fund(const Terms& terms) { credits_.Fund(terms.credits); }
  bool TakeCredit() { return credits_.TrySpend(); }
  // Schedules `sender` when the peer returns credits.
  void AwaitCredit(Sender& sender);
  void OnCredit(const link::Record& record);
  Writer& writer() { return writer_; }
  // Progresses the writer now, and again after each poll while it has unposted work.
  void Pump();
  // Called from SharedState::deferred_peers.
  void PumpAgain() {
    listed_to_pump_ = false;
    Pump();
  }

  // Receive side. Charges a credit for an unexpected message. False if the peer has exceeded its
  // limit.
  bool HoldCredit() {
    if (credits_held_ == workspace_.terms.credits) return false;
    ++credits_held_;
    return true;
  }
  void ReleaseHeldCredit() {
    --credits_held_;
    OweCredit();
  }
  void OweCredit() {
    if (++credits_owed_ >= workspace_.terms.credits / 4) [[unlikely]] {
      OfferCredits();
    }
  }
  void ReturnCreditsSoon();
  // Lets `receiver` add its pending CTS records to the next packet, without causing one to be sent.
  void AwaitDeparture(Receiver& receiver);
  void Depart();

  // Removes a comm that is being destroyed from the wait lists.
  void Forget(const Sender& sender);
  void Forget(const Receiver& receiver);

 private:
  bool HurryOnce(uint64_t& last_poll) {
    const Facilities& facilities = workspace_.facilities;
    if (last_poll == facilities.polls) return false;
    last_poll = facilities.polls;
    facilities.link.Hurry(*peer_);
    return true;
  }
  void OfferCredits();

  Workspace& workspace_;
  const std::shared_ptr<link::Peer> peer_;
  uint64_t poll_of_last_message_ = UINT64_MAX;
  uint64_t poll_of_last_advert_ = UINT64_MAX;

  Credits credits_;
  std::vector<Sender*> awaiting_credit_;
  Writer writer_;
  bool listed_to_pump_ = false;

  uint32_t credits_held_ = 0;
  uint32_t credits_owed_ = 0;
  std::vector<Receiver*> awaiting_departure_;
};

}  // namespace weft::rdma
