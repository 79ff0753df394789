#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "protocols/credits.h"
#include "protocols/rdma/workspace.h"

namespace weft::rdma {

class Receiver;
class Sender;

// What all comms with one peer have in common: credit in both directions, the writer, and what
// waits for the next packet. Shared by those comms. Not thread-safe.
class Partner : Pinned, public std::enable_shared_from_this<Partner> {
 public:
  Partner(Workspace& workspace, link::Peer& peer)
      : workspace_(workspace), peer_(peer.shared_from_this()), writer_(workspace.writing, peer) {}

  const std::shared_ptr<link::Peer>& peer() const { return peer_; }

  // The first message after a poll leaves at once, and so does the first advert. Those that follow
  // share a packet, which leaves when one of them is tested or at the next poll. False for those.
  bool may_hurry_message() const { return poll_of_last_message_ != workspace_.facilities.polls; }
  void NoteMessageHurried() { poll_of_last_message_ = workspace_.facilities.polls; }
  bool HurryMessage() { return HurryOnce(poll_of_last_message_); }
  void HurryAdverts() { HurryOnce(poll_of_last_advert_); }

  // Sending. The peer's first terms set the credits.
  void Fund(const Terms& terms) { credits_.Fund(terms.credits); }
  bool TakeCredit() { return credits_.TrySpend(); }
  // The sender is scheduled when some come back.
  void AwaitCredit(Sender& sender);
  void OnCredit(const link::Record& record);
  Writer& writer() { return writer_; }
  // Pumps the writer, now and after each poll for as long as it has something left.
  void Pump();
  // Its turn on the workspace's agenda.
  void PumpAgain() {
    listed_to_pump_ = false;
    Pump();
  }

  // Receiving. False if the peer has no credit for another early message.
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
  // The receiver gets a turn to advertise in the next packet, whenever that leaves.
  void AwaitDeparture(Receiver& receiver);
  void Depart();

  // For a comm that is being destroyed.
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
